"""The internals of layers that other packages share: members, lazy initialisation, state dicts and modes."""
