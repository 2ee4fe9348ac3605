def is_calm(turn, transcript):
    return "!!" not in turn.text and all(turn.messages) and all(call.name for call in turn.tools)
