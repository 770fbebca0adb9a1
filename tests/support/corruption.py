"""Random mutation of byte strings and JSON documents. `rng` is a `random.Random`."""

_TOKENS = [
    *(bytes([byte]) for byte in b",;\t| \"'\n\r#%:=-+.eE09\0\xff[]{}\\"),
    *(text.encode() for text in ("\n\n", "nan", "inf", "1e308", "-1e308", "1e-320", "9" * 30, "1.000,5")),
    *(text.encode() for text in ("\ufeff", "\u2212", "\u0663", "\u00b2", "\u00a0", "\u2028", "°C", "Total")),
    *(
        text.encode()
        for text in ("time", "sequence", "24:61:61", "0000-00-00", "9999-12-31T23:59:59", " -> ")
    ),
]
JSON_EDGE_VALUES = [
    *(None, True, 0, 1, -1, 2, 0.5, -0.0, 1e-9, 1e-30, 5e-324, 1e9, 1e30, -1e30, 1e308, 2**63, 10**400),
    *(float("nan"), float("inf"), "", "1", "tanh", "sigmoid", "*/", "\ud800", "\0", "a\nb", "x" * 2000),
    *([], [[]], [1], [[1, 2], [3]], ["a", "b"], [None], {}, {"name": "u"}),
]


def mutate_bytes(rng, data):
    """Return `data` after 1 to 12 random edits, which are biased toward its first 60 bytes."""
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        start = rng.randrange(len(data) + 1) if rng.random() < 0.7 else rng.randrange(min(len(data), 60) + 1)
        end, token = start + rng.choice([1, 1, 2, 8, 40]), rng.choice(_TOKENS)
        data = rng.choice(
            [
                data[:start] + token + data[start:],  # insert
                data[:start] + token + data[end:],  # replace a span
                data[:start] + rng.randbytes(1) + data[start + 1 :],  # replace a byte
                data[:start] + data[end:],  # delete
                data[:end] + data[start:],  # duplicate
                data.replace(data[start : start + 1] or b",", token, rng.choice([3, -1]))[:20_000],
                data[: max(start, rng.randrange(len(data) + 1))],  # truncate
            ]
        )
    return data


def mutate_json(rng, node, replacements):
    """Return a copy of `node` with one descendant scaled, deleted, or replaced from `replacements`."""
    if not isinstance(node, dict | list) or not node or rng.random() < 0.08:
        should_scale = isinstance(node, float) and rng.random() < 0.4
        return node * 10.0 ** rng.randint(-30, 30) if should_scale else rng.choice(replacements)
    key, mutated = rng.choice(list(node) if isinstance(node, dict) else range(len(node))), node.copy()
    if rng.random() < 0.04:
        del mutated[key]
    else:
        mutated[key] = mutate_json(rng, node[key], replacements)
    return mutated
