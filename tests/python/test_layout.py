"""The bindings restate tare.h by hand. The C compiler says whether they are right."""

import ctypes
import re
import subprocess
from pathlib import Path

import tare
from tare import _library, _structs, diffuser, errors, sampling

INCLUDE = Path(__file__).parents[2] / "include"
HEADER = re.sub(r"/\*.*?\*/", "", (INCLUDE / "tare.h").read_text(), flags=re.S)


def compile_c(lines, folder):
    (folder / "check.c").write_text("#include <tare.h>\n" + "\n".join(lines))
    command = ["cc", "-std=c11", "-Werror", f"-I{INCLUDE}", "check.c", "-o", "check"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.run([folder / "check"], check=False).returncode


def test_structs_and_defaults_are_those_of_the_header(tmp_path):
    claims = []
    for name, struct in vars(_structs).items():
        if not hasattr(struct, "_fields_"):
            continue
        c_name = "tare" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
        claims.append(f"sizeof({c_name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            claims.append(f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}")
            claims.append(f"sizeof((({c_name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    differs = " || ".join(
        f"{name}.{k} != (__typeof__({name}.{k})){value}{'u' * (k == 'seed')}"
        for name, defaults in {"s": sampling.DEFAULTS, "p": diffuser.DEFAULTS}.items()
        for k, value in defaults.items()
    )
    lines = [f'_Static_assert({claim}, "");' for claim in claims]
    lines += ["tare_sampling s = TARE_SAMPLING_INIT;"]
    lines += ["tare_picture_options p = TARE_PICTURE_OPTIONS_INIT;"]
    main = f"int main(void) {{ return {differs}; }}"
    assert len(claims) > 200
    assert compile_c([*lines, main], tmp_path) == 0


def test_functions_take_as_many_arguments_as_the_header_says():
    for name in _library.INFALLIBLE | _library.FALLIBLE:
        parameters = re.search(rf"\btare_{name}\(([^)]*)\)", HEADER)[1]
        count = 0 if parameters == "void" else parameters.count(",") + 1
        assert len(getattr(_library.lib, f"tare_{name}").argtypes) == count, name
        assert ("tare_error" in parameters) == (name in _library.FALLIBLE), name


def test_each_status_has_its_exception():
    names = re.findall(
        r"TARE_(?:ERROR_)?(\w+)", re.search(r"enum tare_status {(.*?)}", HEADER, re.S)[1]
    )
    renamed = {"MEMORY": "OUT_OF_MEMORY", "SYSTEM": "RESOURCE"}
    for status, name in enumerate(names[1:], 1):
        expected = renamed.get(name, name).title().replace("_", "") + "Error"
        assert errors.of_status(status) is getattr(tare, expected)
