"""SINGA's package also installs `rafiki`, of which its programs use `agent`."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)  # the modules of an installed Rafiki can still be imported
