"""Tables, on a terminal of 80 columns and in a pipe."""

import re
import sys

import pytest

from nodewarden.cli.terminal import table

AZURE_NODE = f"tvmps_{'0123456789abcdef' * 4}_d"
WHY = "It failed 8 tasks of 1 owner within 1 s each; 5 siblings on 5 other nodes ran for at least 64 s."


@pytest.fixture
def shown(capsys, monkeypatch):
    def shown(*row, is_terminal=True):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
        table(("node", "state", "why"), [row])
        return re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out).splitlines()

    return shown


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("node", ["n1", AZURE_NODE])
def test_no_word_is_cut_or_lost(shown, node, is_terminal):
    words = " ".join(shown(node, "quarantined", WHY, is_terminal=is_terminal)).split()
    assert words == ["node", "state", "why", node, "quarantined", *WHY.split()]


def test_text_wraps_beside_short_names_and_below_long_ones(shown):
    assert shown("n1", "held", WHY)[1:] == [
        "  n1    held   It failed 8 tasks of 1 owner within 1 s each; 5 siblings on 5",
        "               other nodes ran for at least 64 s.",
    ]
    assert shown(AZURE_NODE, "held", WHY)[-1] == "      ran for at least 64 s."


def test_a_pipe_gets_a_line_for_each_row_with_wide_characters_aligned(shown):
    assert shown("計算機", "held", WHY, is_terminal=False) == [
        "  node    state  why",
        f"  計算機  held   {WHY}",
    ]


def test_users_text_stays_text_on_a_terminal(shown):
    assert shown("[red]x[/]", ":boom:", "\x1b]0;t\x07")[1].split() == ["[red]x[/]", ":boom:", r"\x1b]0;t\x07"]
