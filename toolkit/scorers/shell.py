"""Which programs a shell script runs, by tree-sitter's Bash grammar. Nothing is ever executed."""

import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())

# The parser takes quadratic time on some junk, such as a model repeating ")" or "a|", so its work is capped.
_MAX_CHARACTERS = 200_000
_MAX_PIPES = 2_000
_MAX_READS = 20_000
_READ_SIZE = 256
_MAX_NESTING = 4

# Programs that run the rest of their line, each with its options that take a value: short ones, then long ones.
_WRAPPERS = {
    "command": ("", ()),
    "env": ("uC", ("--unset", "--chdir")),
    "exec": ("a", ()),
    "nice": ("n", ("--adjustment",)),
    "nohup": ("", ()),
    "sudo": ("CDRTUghprtu", ("--user", "--group", "--host", "--prompt", "--chdir", "--chroot", "--role", "--type")),
    "time": ("fo", ("--format", "--output")),
    "timeout": ("ks", ("--kill-after", "--signal")),
}
_SHELLS = {"bash", "sh", "dash", "ksh", "zsh"}
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*+=")
_QUOTING = re.compile(r"""'([^']*+)'?|"((?:[^"\\]|\\.)*+)"?|\\(.)""", re.DOTALL)


def programs_run(script: str, depth: int = 0) -> list[str]:
    """Return each command's program as written, less quotes, looking through wrappers, `eval` and `bash -c`."""
    found = []
    for words in _commands(script):
        name, *arguments = _unwrapped(words) or [""]
        if name == "eval" or name.rpartition("/")[2] in _SHELLS:
            inner = " ".join(arguments) if name == "eval" else _inline_script(arguments)
            found += programs_run(inner, depth + 1) if depth < _MAX_NESTING else []
        elif name:
            found.append(name)
    return found


def _commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, wherever it is nested."""
    # No program that counts has a non-ASCII name, and JSON can hold lone surrogates, which UTF-8 cannot.
    source = re.sub(r"[^\x01-\x7f]", "_", script[:_MAX_CHARACTERS].replace("\r\n", "\n")).encode()
    source = b"|".join(source.split(b"|", _MAX_PIPES + 1)[: _MAX_PIPES + 1]) + b"\n"
    pending = [(_parse(source), [])]
    while pending:
        node, trailing = pending.pop()
        if node.type == "command":
            parts = node.children_by_field_name("name") + node.children_by_field_name("argument") + trailing
            yield [_word(part, source) for part in parts]
        elif node.type in ("declaration_command", "unset_command"):
            yield [node.children[0].type]
        if node.type == "redirected_statement":
            # The grammar files the words that follow a redirection under it: `timeout 5 >log pytest`.
            redirects = node.children_by_field_name("redirect")
            trailing = [word for each in redirects for word in each.children_by_field_name("destination")[1:]]
        else:
            trailing = []
        pending += [(child, trailing) for child in reversed(node.named_children)]


def _parse(source: bytes) -> Node:
    reads = 0

    def read(offset: int, _: object) -> bytes:
        nonlocal reads
        reads += 1
        return source[offset : offset + _READ_SIZE] if reads <= _MAX_READS else b""

    return Parser(_BASH).parse(read).root_node


def _word(node: Node, source: bytes) -> str:
    """Return a word without its quotes, and with "_" for each substitution, whose commands are counted apart."""
    pieces, done = [], node.start_byte
    pending = [node]
    while pending:
        part = pending.pop()
        if part.type in ("command_substitution", "process_substitution"):
            pieces.append(source[done : part.start_byte])
            done = part.end_byte
        else:
            pending += reversed(part.named_children)
    return _QUOTING.sub(_unquoted, b"_".join([*pieces, source[done : node.end_byte]]).decode())


def _unquoted(match: re.Match[str]) -> str:
    single, double, escaped = match.groups()
    return single or escaped or re.sub(r'\\([$`"\\])', r"\1", double or "")


def _unwrapped(words: list[str]) -> list[str]:
    """Return a command's words from the program that its wrappers run."""
    at = 0
    while at < len(words) and (wrapper := words[at].rpartition("/")[2]) in _WRAPPERS:
        short, long = _WRAPPERS[wrapper]
        at += 1
        while at < len(words) and (words[at].startswith("-") or _ASSIGNMENT.match(words[at])):
            option = words[at]
            if wrapper == "command" and option in ("-v", "-V", "-pv", "-pV"):
                return []  # It only looks the program up.
            # In a cluster such as -Eu, the first letter that takes a value takes the rest, or else the next word.
            valued = short and re.fullmatch(f"-[^-{short}]*+[{short}]", option)
            at += 2 if valued or option in long else 1
        if wrapper == "timeout":
            at += 1  # the duration
    return words[at:]


def _inline_script(arguments: list[str]) -> str:
    """Return the script that a shell's `-c` gives it, or nothing if the shell runs a file."""
    inline = False
    words = iter(arguments)
    for word in words:
        if not word.startswith(("-", "+")):
            return word if inline else ""
        if not word.startswith("--"):
            inline = inline or "c" in word
            if word.endswith(("o", "O")):
                next(words, None)
    return ""
