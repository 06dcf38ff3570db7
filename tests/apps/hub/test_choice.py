"""Which files `tare pull` takes from a repository, and which names it refuses."""

import pytest
from apps.hub.mock_hub import REPO, answer

QUANTS = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_K_M.gguf",
    "m-Q4_K_S.gguf",
    "m-Q4_K_XL.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m-f32-Q5_0-imatrix.gguf",
    "m.q8_0.gguf",
    "m_Q6_K.gguf",
    "mmproj-F32.gguf",
]
FOLDER = ["config.json", "tokenizer.json"]


@pytest.mark.parametrize(
    ("quant", "name"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":F16", "m-F16.gguf"),
        (":bf16", "m-BF16.gguf"),
        (":Q8_0", "m.q8_0.gguf"),
        (":Q6_K", "m_Q6_K.gguf"),
        (":Q5_0", "m-f32-Q5_0-imatrix.gguf"),
        (":Q4_K_XL", "m-Q4_K_XL.gguf"),
        (":UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
    ],
)
def test_a_quant_picks_one_model(hub, user, quant, name):
    hub.hold(*QUANTS, *FOLDER, "model.safetensors")
    assert user.pull(REPO + quant).read_bytes() == hub.files[name]
    assert hub.fetched() == [name, "mmproj-F32.gguf"]


@pytest.mark.parametrize("quant", ["Q4_K", "Q4_XS", "K_M", "F32", "16"])
def test_a_near_quant_is_refused_with_those_that_exist(hub, user, quant):
    hub.hold(*QUANTS)
    offer = "BF16, F16, IQ4_XS, Q4_K_M, Q4_K_S, Q4_K_XL, Q5_0, q8_0, Q6_K\n"
    assert f"there is no {quant}; it has {offer}" in user.refusal(f"{REPO}:{quant}")
    assert not hub.fetched()


def test_f16_is_not_bf16(hub, user):
    hub.hold("m-BF16.gguf")
    assert "there is no F16; it has BF16" in user.refusal(f"{REPO}:F16")


@pytest.mark.parametrize(
    "names", [["m-Q8_0.gguf", "m-F16.gguf", "m-Q4_0.gguf"], ["a-long-name.gguf", "imatrix.gguf"]]
)
def test_the_default_falls_back(hub, user, names):
    hub.hold(*names)
    assert user.pull().name == names[0]


@pytest.mark.parametrize(
    "arguments", [[f"{REPO}:Q4_0"], [REPO, "-hff", "Q4_0/m-Q4_0-00002-of-00003.gguf"]]
)
def test_a_split_model_comes_whole_and_starts_at_its_first_part(hub, user, arguments):
    parts = [f"Q4_0/m-Q4_0-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    hub.hold(*reversed(parts), "Q8_0/m-Q8_0-00001-of-00001.gguf")
    assert user.pull(*arguments).read_bytes() == hub.files[parts[0]]
    assert hub.fetched() == parts


def test_a_missing_part_is_named_before_any_download(hub, user):
    hub.hold("m-00001-of-00002.gguf")
    assert "m-00002-of-00002.gguf is missing" in user.refusal()
    assert not hub.fetched()


def test_a_file_is_taken_by_its_exact_name(hub, user):
    name = "odd dir/100% ü #1?+.gguf"
    hub.hold(name, "m-Q4_K_M.gguf")
    assert user.pull(REPO, "-hff", name).read_bytes() == hub.files[name]
    assert "there is no m.gguf; it has m-Q4_K_M.gguf" in user.refusal(REPO, "-hff", "m.gguf")


@pytest.mark.parametrize(
    "weights",
    [
        ["model.safetensors"],
        ["other.safetensors"],
        ["model.safetensors.index.json", "model-1.safetensors", "model-2.safetensors"],
        ["model.safetensors.index.json", *(f"model-0000{i}-of-00002.safetensors" for i in (1, 2))],
    ],
)
def test_a_repository_without_gguf_gives_a_folder_of_just_what_is_read(hub, user, weights):
    wanted = [*FOLDER, "chat_template.jinja", "tokenizer_config.json", *weights]
    twin = ["consolidated.safetensors"] if weights[0].startswith("model") else []
    hub.hold(*wanted, *twin, "README.md", "pytorch_model.bin", "onnx/config.json")
    folder = user.pull()
    assert folder == user.folder / "snapshots" / hub.commit
    assert {p.name: p.read_bytes() for p in folder.iterdir()} == {n: hub.files[n] for n in wanted}


def test_a_diffusers_repository_gives_a_folder_of_its_parts(hub, user):
    wanted = ["model_index.json", "scheduler/scheduler_config.json", "tokenizer/tokenizer.json"]
    wanted += ["vae/config.json", "vae/model.safetensors", "text_encoder/model.safetensors"]
    wanted += ["transformer/model.safetensors.index.json"]
    wanted += [f"transformer/model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    hub.hold(*wanted, "assets/a.json", "vae/model.fp16.safetensors", "vae/old/model.safetensors")
    folder = user.pull()
    assert folder == user.folder / "snapshots" / hub.commit
    found = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    assert sorted(found) == sorted(wanted)


@pytest.mark.parametrize(
    ("names", "quant", "cause"),
    [
        (["model_index.json", "unet/model.safetensors"], "", "no transformer/*.safetensors"),
        ([], "", "no GGUF or safetensors model"),
        ([*FOLDER, "pytorch_model.bin"], "", "no GGUF or safetensors model"),
        (["adapter.safetensors"], "", "no config.json"),
        (["config.json", "model.safetensors"], "", "no tokenizer.json"),
        ([*FOLDER, "model.safetensors"], ":Q8_0", "no GGUF model, so leave out ':Q8_0'"),
    ],
)
def test_a_repository_that_cannot_serve_says_why(hub, user, names, quant, cause):
    hub.hold(*names)
    assert cause in user.refusal(REPO + quant)
    assert not hub.fetched()


def test_every_page_of_the_listing_is_read(hub, user):
    hub.hold(*(f"note{i}.txt" for i in range(10)), "last.gguf")
    hub.page_size = 3
    assert user.pull().name == "last.gguf"


def test_an_endless_listing_is_refused(hub, user):
    link = f'</api/models/{REPO}/tree/main>; rel="next"'
    hub.scripts["tree"] = [answer(200, b"[]", Link=link)] * 1001
    assert "more than 1000 pages" in user.refusal()


@pytest.mark.parametrize(
    "repo",
    ["", "name", "a/b/c", "../b", "a/..", "a--b/c", "a/b:", "a/b c", "https://huggingface.co/a/b"],
)
def test_a_malformed_repository_is_a_wrong_call(hub, user, repo):
    assert "expected owner/name" in user.refusal(repo, status=2)


@pytest.mark.parametrize(
    "name", ["../../../x.gguf", "a/../../x.gguf", "/x.gguf", "a//x.gguf", "..\\x.gguf", "\x1b.gguf"]
)
def test_a_file_name_cannot_leave_the_cache(hub, user, name):
    hub.hold(name)
    assert "not a plain relative path" in user.refusal()
    assert not list(user.home.iterdir())


@pytest.mark.parametrize("oid", ["../../../x", "*" * 64, "a" * 63, "a" * 40 + "/.."])
def test_a_hash_cannot_leave_the_cache(hub, user, oid):
    hub.hold("m.gguf")
    hub.listed_oids["m.gguf"] = oid
    assert f"'{oid}' for its hash" in user.refusal()
    assert not list(user.home.iterdir())


def test_a_commit_cannot_leave_the_cache(hub, user):
    hub.hold("m.gguf")
    hub.commit = "../../x"
    assert "expected 40 hexadecimal digits" in user.refusal()
    assert not list(user.home.iterdir())
