"""Changing one field of a protobuf message, so that it still parses but makes less sense."""

import math

from support.fuzzing import EDGES

REALS = (0.0, -0.0, 0.25, 0.5, 1.0, -1.0, 1.5, 2.0, 3.0, -2.5, 1e-30, 1e6, 1e30, math.inf, -math.inf, math.nan)


def odd_integer(rng):
    """Mostly a small one, with which a model may still run."""
    return rng.randint(-3, 6) if rng.random() < 0.75 else rng.choice((1, 1, -1)) * rng.choice(EDGES)


def wrapped(number, bits=64, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    return (number - low) % 2**bits + low


def parts_of(message):
    """The message, and all those within it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if _is_repeated(value) else [value]:
                yield from parts_of(part)


def _is_repeated(value):
    return hasattr(value, "extend")


def _odd_value(field, words, rng):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return rng.choice(words)
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(rng.choice((0, 1, 4, 8, 24)))
    if field.type == field.TYPE_BOOL:
        return rng.random() < 0.5
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(REALS)
    bits = 32 if field.type in (field.TYPE_INT32, field.TYPE_UINT32) else 64
    return wrapped(odd_integer(rng), bits, signed=field.type in (field.TYPE_INT32, field.TYPE_INT64))


def _words_in(parts):
    """Taking names from elsewhere in a file makes cycles, duplicates and dangling references."""
    words = {"", "stranger"}
    for part in parts:
        for field, value in part.ListFields():
            if field.type == field.TYPE_STRING:
                words.update(value if _is_repeated(value) else [value])
    return sorted(words)


def change_a_field(message, rng):
    """Set, drop, repeat or move something at any depth."""
    parts = list(parts_of(message))
    part = rng.choice(parts)
    present = [field for field, _ in part.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.6 else part.DESCRIPTOR.fields)
    value = getattr(part, field.name)
    if field in present and rng.random() < 0.15:
        part.ClearField(field.name)
    elif _is_repeated(value):
        _change_items(value, None if field.message_type else _odd_value(field, _words_in(parts), rng), rng)
    elif field.message_type:
        value.SetInParent()
    else:
        setattr(part, field.name, _odd_value(field, _words_in(parts), rng))


def _change_items(items, new, rng):
    """`new` is None for a list of messages."""
    if not items:
        return items.add() if new is None else items.append(new)
    place, change = rng.randrange(len(items)), rng.choice(("drop", "add", "replace", "replace"))
    if change == "drop":
        del items[place]
    elif change == "add":
        items.append(items[place] if new is None else new)
    elif new is None:
        items.insert(rng.randrange(len(items)), items.pop(place))
    else:
        items[place] = new
    return None
