"""What `import rafiki.agent` finds after `lionet.singa.install()`."""

from lionet.singa.agent import Agent, MsgType

__all__ = ["Agent", "MsgType"]
