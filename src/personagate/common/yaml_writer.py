"""YAML output that the project's own loader reads back unchanged."""

from typing import Any, override

import yaml

from personagate.common.text import UnquotedScalar, map_strings


class _Dumper(yaml.SafeDumper):
    @override
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_string(self, text: str) -> yaml.Node:
        # Only the double-quoted style preserves every line break and control character.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')

    def represent_unquoted(self, text: UnquotedScalar) -> yaml.Node:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), str(text))


_Dumper.add_representer(str, _Dumper.represent_string)
_Dumper.add_representer(UnquotedScalar, _Dumper.represent_unquoted)


def dump_yaml(data: Any, *, width: int = 100) -> str:
    """Return `data` as YAML in key order, without aliases, wrapped at `width`. Lone surrogates become "?"."""
    encodable = map_strings(data, lambda text: type(text)(text.encode(errors="replace").decode()))
    return yaml.dump(encodable, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=width)
