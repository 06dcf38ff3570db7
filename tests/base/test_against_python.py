"""Numbers, JSON, Unicode, half floats and time zones agree with Python on seeded inputs."""

import io
import json
import math
import os
import random
import shutil
import struct
import subprocess
import zoneinfo
from datetime import UTC, datetime
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import pytest

CHARACTERS = 'ab "\\/\n\r\t\b\f\x01\x7féß語\u2028\ufffd🙂\U0010ffff'
TIME_FORMAT = "%Y-%m-%d %H:%M:%S %w %j"


@pytest.fixture(scope="module")
def convert(build_dir):
    """Gives the answer to each request, or None where it is refused."""

    def run(name, requests, environment=None):
        lines = subprocess.run(
            [build_dir / "tests" / "base_convert", name],
            input="".join(request.hex() + "\n" for request in requests),
            env=os.environ | {"LC_ALL": "C"} | (environment or {}),
            stdout=subprocess.PIPE,
            text=True,
            timeout=120,
            check=True,
        ).stdout.splitlines()
        assert len(lines) == len(requests)
        return [None if line == "-" else bytes.fromhex(line) for line in lines]

    return run


@pytest.fixture(scope="module", params=["point", "comma"])
def locale(request, convert, tmp_path_factory):
    """The environment of a host whose decimal mark is a point, or a comma."""
    if request.param == "point":
        return {}
    folder = tmp_path_factory.mktemp("locale")
    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "comma"]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("localedef cannot build a German locale; install the locales package")
    environment = {"LOCPATH": str(folder), "LC_ALL": "comma"}
    assert convert("decimal-point", [b""], environment) == [b","]
    return environment


def some_doubles(rng):
    values = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    values += [round(rng.uniform(-1000, 1000), rng.randrange(6)) for _ in range(1000)]
    values += [2.0**power for power in range(-1074, 1024)]
    return values + [float(f"1e{power}") for power in range(-323, 309)] + [0.0, -0.0, math.inf]


def test_doubles_are_written_as_repr_writes_them(convert, locale):
    values = some_doubles(random.Random(1))
    written = convert("format-double", [struct.pack("d", value) for value in values], locale)
    assert [text.decode() for text in written] == [repr(value) for value in values]


def test_doubles_are_read_as_float_reads_them(convert, locale):
    finite = [value for value in some_doubles(random.Random(2)) if math.isfinite(value)]
    texts = [repr(value) for value in finite]
    with localcontext(prec=2000):
        for value in finite[::20]:
            tie = (Decimal(value) + Decimal(math.nextafter(value, 0))) / 2
            texts += [f"{tie:e}", f"{tie:f}", f"{tie.next_plus():e}", f"{tie.next_minus():e}"]
    texts += [".5", "5.", "+1E+2", "1e400", "-1e-400", "0." + "0" * 5000 + "1e5001", "9" * 5000]
    texts += ["1e" + "9" * 30, "1e-" + "9" * 30, "0e" + "9" * 30, "1e" + "0" * 30 + "2"]
    read = convert("parse-double", [text.encode() for text in texts], locale)
    assert read == [struct.pack("d", float(text)) for text in texts]


def some_text(rng, length):
    return "".join(rng.choices(CHARACTERS, k=length))


def some_value(rng, depth=0):
    kind = rng.randrange(7 if depth < 4 else 5)
    if kind == 5:
        return [some_value(rng, depth + 1) for _ in range(rng.randrange(5))]
    if kind == 6:
        return {some_text(rng, 3): some_value(rng, depth + 1) for _ in range(rng.randrange(5))}
    return [
        rng.choice([None, True, False, math.nan, -math.inf, 2**63 - 1, 2**63, -(2**63)]),
        rng.randint(-(10**20), 10**20) >> rng.randrange(64),
        rng.gauss() * 10.0 ** rng.randint(-30, 30),
        some_text(rng, rng.randrange(10)),
        rng.choice(["\ud83d", "\ude42x", "\ud83d\ud83d\ude42", "\0"]),
    ][kind]


def some_document(rng):
    text = json.dumps(
        some_value(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])
    )
    return text.encode(errors="backslashreplace")


def as_we_write_it(value):
    """Applies the departures from Python that base/json.h states."""
    if isinstance(value, list | tuple):
        return type(value)(as_we_write_it(item) for item in value)
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def test_json_is_accepted_and_understood_as_python_does(convert, locale):
    rng = random.Random(3)
    documents = [some_document(rng) for _ in range(1500)]
    for document in documents * 3:
        at = rng.randrange(len(document))
        damage = bytes(rng.choices(b'{}[]",:\\ue-+.019 \n\0\xff', k=rng.randrange(2)))
        documents.append(document[:at] + damage + document[at + rng.choice([0, 1, 1000]) :])
    refused = 0
    for document, ours in zip(documents, convert("rewrite-json", documents, locale), strict=True):
        try:
            expected = as_we_write_it(json.loads(document.decode(), object_pairs_hook=tuple))
        except ValueError:
            refused += 1
            assert ours is None, document
        else:
            assert ours is not None, document
            assert repr(json.loads(ours, object_pairs_hook=tuple)) == repr(expected), document
    assert 1000 < refused < 4500


def test_utf8_is_valid_as_far_as_python_says(convert):
    rng = random.Random(4)
    edges = bytes.fromhex("00 41 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f4 f5 ff")
    samples = [bytes(rng.choices(edges, k=rng.randrange(6))) for _ in range(10000)]
    for sample, ours in zip(samples, convert("valid-utf8", samples), strict=True):
        try:
            assert ours.decode() == sample.decode()
        except UnicodeDecodeError as error:
            assert ours == sample[: error.start]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_files_are_read_as_python_reads_them(convert, encoding):
    rng = random.Random(5)
    texts = [some_text(rng, length) for length in range(200)] + ["語" * 5000]
    files = [("\ufeff" + text).encode(encoding) for text in texts]
    if "32" not in encoding:
        texts.append("A prompt, saved without a mark.\r\nÇa va? 語\r\n")
        files.append(texts[-1].encode(encoding))
    expected = [io.StringIO(text, newline=None).read().encode() for text in texts]
    assert convert("decode-text", files) == expected


def assert_same_floats(ours, theirs):
    numbers = ~np.isnan(theirs)
    assert np.array_equal(np.isnan(ours), ~numbers)
    assert ours[numbers].tobytes() == theirs[numbers].tobytes()


def test_every_half_widens_as_in_numpy(convert):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    [ours] = convert("widen-halves", [halves.tobytes()])
    assert_same_floats(np.frombuffer(ours, np.float32), halves.astype(np.float32))


def test_floats_at_and_beside_every_tie_narrow_as_in_numpy(convert):
    exact = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16), np.float32(65536))
    ties = ((exact[:-1] + exact[1:]) / 2).view(np.uint32)
    anything = np.random.default_rng(6).integers(2**31, size=50000, dtype=np.uint32)
    bits = np.concatenate([exact.view(np.uint32), ties - 1, ties, ties + 1, anything])
    floats = np.concatenate([bits, bits | np.uint32(2**31)]).view(np.float32)
    [ours] = convert("narrow-floats", [floats.tobytes()])
    with np.errstate(over="ignore", invalid="ignore"):
        assert_same_floats(np.frombuffer(ours, np.float16), floats.astype(np.float16))


def zone_request(zone, times):
    return struct.pack(f"{len(times) + 1}q", len(times), *times) + zone


def assert_same_times(convert, zones, times):
    answers = convert("zone-times", [zone_request(zone, times) for zone in zones])
    for zone, ours in zip(zones, answers, strict=True):
        info = zoneinfo.ZoneInfo.from_file(io.BytesIO(zone))
        theirs = [datetime.fromtimestamp(time, info).strftime(TIME_FORMAT) for time in times]
        assert ours.decode().splitlines() == theirs, zone[-50:]


def zone_of_rule(rule):
    table = b"TZif3" + bytes(15) + struct.pack(">6L", 0, 0, 0, 0, 1, 4) + bytes(6) + b"UTC\0"
    return table * 2 + f"\n{rule}\n".encode()


def test_local_time_agrees_with_zoneinfo_in_every_zone(convert):
    paths = [Path(top, name) for top in zoneinfo.TZPATH for name in zoneinfo.available_timezones()]
    zones = sorted({path.read_bytes() for path in paths if path.is_file()})
    if not zones:
        pytest.skip("this machine has no time zone files")
    rng = random.Random(7)
    assert_same_times(convert, zones, [rng.randint(-(10**9), 5 * 10**9) for _ in range(60)])


def test_rules_change_the_clock_at_the_right_hour(convert):
    rules = [
        "CET-1CEST,M3.5.0,M10.5.0/3",
        "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0",
        "<-02>2<-01>,M3.5.0/-1,M10.5.0/0",
        "IST-1GMT0,M10.5.0,M3.5.0/1",
        "EST5EDT,J70/1:30,J300/50",
    ]
    start = int(datetime(2040, 1, 1, tzinfo=UTC).timestamp())
    times = range(start, start + 367 * 86400, 1800)
    assert_same_times(convert, [zone_of_rule(rule) for rule in rules], times)


def test_a_damaged_zone_gives_utc(convert):
    whole = zone_of_rule("CET-1CEST,M3.5.0,M10.5.0/3")
    zones = [whole[:size] for size in range(len(whole))]
    zones += [zone_of_rule(rule) for rule in ["CET-999", "CET-1CEST,M13.5.0,M10.5.0", "<CET"]]
    zones.append(whole[:20] + b"\xff" * 24 + whole[44:])
    answers = convert("zone-times", [zone_request(zone, [0]) for zone in zones])
    assert set(answers) == {b"1970-01-01 00:00:00 4 001\n"}
