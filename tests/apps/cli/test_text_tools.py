"""tare inspect, tare tokenize and tare template."""

import json

import pytest
from gguf import GGUFReader
from tokenizers import Tokenizer


def test_inspect_lists_what_the_gguf_package_reads(succeed, models):
    path = models / "tiny-mixed.gguf"
    reader = GGUFReader(path)
    lines = [line.split() for line in succeed("inspect", path).decode().splitlines()]
    for tensor in reader.tensors:
        assert [tensor.name, tensor.tensor_type.name] in [line[:2] for line in lines]
    assert ["general.architecture", '"qwen3"'] in lines
    described = json.loads(succeed("inspect", "-m", path, "--json"))
    assert described["parameters"] == sum(tensor.n_elements for tensor in reader.tensors)


def test_inspect_reads_a_folder(succeed, models):
    assert b"model.embed_tokens.weight" in succeed("inspect", models / "tiny-llama")


def test_inspect_reads_safetensors_that_have_no_configuration(succeed, models):
    vae = models / "z-image-tiny" / "vae.safetensors"
    assert b"decoder.conv_in.weight" in succeed("inspect", vae)


@pytest.mark.parametrize("text", ["", "Hello the\n", "\ufeffa\r\nb\\n\0", "<|im_end|>é🙂"])
def test_tokenize_takes_a_files_exact_bytes(succeed, models, model, tmp_path, text):
    expected = Tokenizer.from_file(str(models / "tiny-qwen2" / "tokenizer.json")).encode(text).ids
    (tmp_path / "text").write_bytes(text.encode())
    call = ["tokenize", "-m", model, "-f", tmp_path / "text", "--no-bos"]
    assert json.loads(succeed(*call, "--ids")) == expected
    assert json.loads(succeed(*call, "--json")) == {"count": len(expected), "tokens": expected}


def test_tokenize_shows_pieces_and_can_keep_control_tokens_as_text(succeed, model):
    def pieces(*flags):
        lines = succeed("tokenize", "-m", model, "-p", r"<|im_end|>\n", *flags).splitlines()
        return [json.loads(line.split(b" -> ")[1]) for line in lines]

    assert pieces() == ["<|im_end|>", "\n"]
    assert pieces("--no-parse-special")[0] == "<"


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "qwen2"])
def test_tokenize_works_on_a_vocabulary_alone(succeed, conformance, name):
    folder = conformance / "tokenizers"
    case = json.loads((folder / f"{name}.jsonl").read_bytes().splitlines()[-1])
    call = ["tokenize", "-m", folder / f"{name}.gguf", "--ids", "--no-bos"]
    assert json.loads(succeed(*call, stdin=case["text"].encode())) == case["ids"]


def template_in(folder):
    return ["template", "--chat-template-file", folder / "t.jinja", "--input", folder / "v.json"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_template_prints_exactly_what_it_renders(succeed, tmp_path, encoding):
    (tmp_path / "t.jinja").write_text(
        "{% for x in xs %}\n{{ x }}\n{% endfor %}é", encoding, newline="\r\n"
    )
    (tmp_path / "v.json").write_text('{"xs": [1, "ü"]}', encoding)
    call = template_in(tmp_path)
    assert succeed(*call).decode() == "1\nü\né"
    assert json.loads(succeed(*call, "--json")) == {"text": "1\nü\né"}


def test_template_takes_the_models_source_and_tokens(succeed, model):
    call = ["template", "-m", model, "--input", "-"]
    messages = b'{"messages": [{"role": "user", "content": "hi"}]}'
    assert succeed(*call, stdin=messages) == b"<|im_start|>user\nhi<|im_end|>\n"
    call += ["--chat-template", "{{ eos_token }}"]
    assert succeed(*call, stdin=b" { } ") == b"<|im_end|>"
    assert succeed(*call, stdin=b'{"eos_token": "mine"}') == b"mine"
    assert succeed("template", "-m", model).startswith(b"{%- for message")


@pytest.mark.parametrize(
    ("source", "variables", "culprit"),
    [("ok {% if %}", "{}", "t.jinja"), ("{{ 1 }}", "{,}", "v.json"), ("{{ 1 }}", "[]", "v.json")],
)
def test_template_names_the_file_at_fault(refusal, tmp_path, source, variables, culprit):
    (tmp_path / "t.jinja").write_text(source)
    (tmp_path / "v.json").write_text(variables)
    call = template_in(tmp_path)
    assert culprit in refusal(*call, status=1)
