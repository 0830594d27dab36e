"""Write the table of operators at the end of docs/onnx.md, from Lionet's table and the installed onnx package."""

from collections import defaultdict
from pathlib import Path

import onnx

from lionet._onnx.importer.registry import NEWEST_OPSET, OLDEST_OPSET
from lionet._onnx.importer.schemas import schema_of

PAGE = Path(__file__).parent.parent / "docs/onnx.md"
MARK = "<!-- scripts/onnx_operators.py writes what follows -->\n"


def operator_table():
    kinds = sorted({schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain})
    by_first_opset, missing = defaultdict(list), []
    for kind in kinds:
        schemas = {opset: schema_of(kind, opset) for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1)}
        supported = [opset for opset, schema in schemas.items() if schema and schema.is_supported]
        if supported:
            by_first_opset[supported[0]].append(kind if schemas[supported[-1]].operator else f"*{kind}*")
        elif any(schemas.values()):
            missing.append(kind)
    return "\n".join(
        [
            "",
            f"{sum(map(len, by_first_opset.values()))} operators are supported. Those in italics are expanded from "
            "ONNX's own definitions.",
            "",
            "| From opset | Operators |",
            "|---|---|",
            *(f"| {opset} | {', '.join(names)} |" for opset, names in sorted(by_first_opset.items())),
            f"| Not supported | {', '.join(missing)} |",
            "",
        ]
    )


if __name__ == "__main__":
    text = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(text + MARK + operator_table(), encoding="utf-8")
