model: model.json
tokenizer: bytes
