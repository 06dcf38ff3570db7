"""Runs llama.cpp's converter once for each list of arguments, in one process.

    convert_with_llama_cpp.py LLAMA_CPP_FOLDER JSON_LIST_OF_LISTS

It knows pre-tokenizers only by hashes of published vocabularies, so it is told which ours is.
"""

import json
import sys
from importlib import import_module

folder, jobs = sys.argv[1:]
sys.path[:1] = [folder, f"{folder}/gguf-py"]
converter = import_module("convert_hf_to_gguf")
import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "qwen2"
for sys.argv[1:] in json.loads(jobs):
    converter.main()
