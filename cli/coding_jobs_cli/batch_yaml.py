"""A batch's YAML, read so that no prompt is changed or lost on the way."""

import re
from functools import cache

import yaml

from coding_jobs.errors import BadInput
from coding_jobs.text import fix_for_line, line_of_yaml_error

_CUT_AT_A_HASH = re.compile(r"[ \t]+#[^\s#]")  # "Fix issue #12"; a comment has a space after its sign


def read_yaml(text: str, name: str) -> object:
    """Every value but null stays text, so that a prompt such as "no" or a base such as 1234e56 is taken as typed."""
    lines = re.split("[\n\x85\u2028\u2029]", text)

    @cache  # an alias is the same node again
    def value_of(node: yaml.Node) -> object:
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for key, value in node.value:
                if (word := str(key.value)) in mapping:
                    place = f"Line {key.start_mark.line + 1} of {name}"
                    raise BadInput(f"{place} gives {word} a second time; remove one, or start a new job with a dash.")
                mapping[word] = value_of(value)
            return mapping
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if node.value in ("", "~", "null"):
                return None
            if _CUT_AT_A_HASH.match(lines[node.end_mark.line], node.end_mark.column):
                place = f"Line {node.end_mark.line + 1} of {name}"
                raise BadInput(f"{place} would be cut off at its #; quote the text, or start a comment with '# '.")
        return node.value

    try:
        root = yaml.compose(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return root and value_of(root)
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply, or refers to itself; write it as a list of jobs.") from None
    except yaml.YAMLError as error:
        line = line_of_yaml_error(error, text)
        has_tab = "\t" in "".join(lines[line - 1 : line])
        usual = "indent with spaces, not tabs" if has_tab else "put quotes around a prompt with a colon in it"
        raise BadInput(f"Line {line} of {name} is not valid YAML; {fix_for_line(text, line, usual)}.") from None
