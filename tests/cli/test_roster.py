"""Reading a competition's roster."""

import pytest

from quorumex.cli.errors import UsageError
from quorumex.cli.roster import read_roster


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_roster_as_a_spreadsheet_saves_it(tmp_path, encoding):
    text = 'Spring contest;;\r\nName;Account ;\r\n"Zoë; and co"; zoe \r\n;;\r\n;max;\r\n'
    (path := tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    rows = [("zoe", ["Zoë; and co", "zoe"]), ("max", ["", "max"])]
    assert read_roster(path) == (["Name", "Account"], rows)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name\nann\n", "a column named account"),
        ("account\n", "names nobody"),
        ("account\nann\nbob\nann\n", "line 4: ann is also on line 2"),
        ("account,name\n,Ann\n", "line 2: the account must be a name"),
        ("account\nann,bob\n", "line 2: the row has more cells"),
        ("account,token\nann,x\n", "none named token"),
    ],
)
def test_a_bad_roster_names_its_line(tmp_path, text, complaint):
    (path := tmp_path / "roster.csv").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read_roster(path)
