"""Writes src/weights/iq_grids.{h,c} from the `gguf` package. Run it with .venv's Python."""

import textwrap
from pathlib import Path

import numpy as np
from gguf import quants
from numpy.typing import ArrayLike

FOLDER = Path(__file__).resolve().parent.parent / "src" / "weights"
OPENING = """\
/* The values that the codes of the IQ types and MXFP4 stand for.
 *
 * They are part of the GGUF format. scripts/write_iq_grids.py writes this file from the tables of
 * the `gguf` Python package: copyright (c) 2023 Georgi Gerganov, under the MIT licence. */
"""


def grid_of(kind: type) -> ArrayLike:
    kind.init_grid()  # type: ignore[attr-defined]
    return np.squeeze(kind.grid)  # type: ignore[attr-defined,no-any-return]


def main() -> None:
    tables: list[tuple[str, ArrayLike, str]] = [
        ("iq4_values", quants.IQ4_NL.kvalues, "IQ4_NL and IQ4_XS"),
        ("mxfp4_values", quants.MXFP4.kvalues, "doubled, to make them whole"),
        ("iq1_grid", grid_of(quants.IQ1_S), "IQ1_S and IQ1_M"),
        ("iq2_xxs_grid", grid_of(quants.IQ2_XXS), ""),
        ("iq2_xs_grid", grid_of(quants.IQ2_XS), ""),
        ("iq2_s_grid", grid_of(quants.IQ2_S), ""),
        ("iq3_xxs_grid", grid_of(quants.IQ3_XXS), ""),
        ("iq3_s_grid", grid_of(quants.IQ3_S), ""),
    ]
    header = OPENING + "#ifndef TR_WEIGHTS_IQ_GRIDS_H\n#define TR_WEIGHTS_IQ_GRIDS_H\n\n"
    header += "#include <stdint.h>\n\n/* clang-format off */\n"
    source = OPENING + '#include "weights/iq_grids.h"\n\n/* clang-format off */\n'
    for name, values, note in tables:
        table = np.asarray(values).astype(np.int8)
        declaration = f"const int8_t tr_{name}" + "".join(f"[{size}]" for size in table.shape)
        header += f"extern {declaration};" + (f" /* {note} */\n" if note else "\n")
        items = (str(item).replace(" ", "") for item in table.tolist())
        text = ", ".join(items).replace("[", "{").replace("]", "}")
        source += f"\n{declaration} = {{\n{textwrap.indent(textwrap.fill(text, 96), '    ')}\n}};\n"
    (FOLDER / "iq_grids.h").write_text(header + "/* clang-format on */\n\n#endif\n")
    (FOLDER / "iq_grids.c").write_text(source)


if __name__ == "__main__":
    main()
