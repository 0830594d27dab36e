"""What `import singa` finds in a process whose parent called `lionet.singa.install()`. It replaces itself."""

import importlib
import sys

import lionet.singa

del sys.modules[__name__]
lionet.singa.install()
importlib.import_module(__name__)
