def is_calm(turn, transcript):
    return "!!" not in turn.text
