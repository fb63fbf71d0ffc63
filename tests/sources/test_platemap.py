import pytest

from cellvigil import CellvigilError
from cellvigil.plate import Place
from cellvigil.sources.platemap import read_plate_map

CLEAN = "well,condition,dose,control\nA1,DMSO,,yes\nB2,ML162,1 µM,no\n"
SAVED = {
    "plain": CLEAN.encode(),
    "CSV UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows CSV": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "untidy": (
        "Plate 7,,,,\n\nControl , Well ,Notes,Condition,Dose (µM)\n"
        "TRUE,a01,,DMSO,\n,,,,\nFALSE, B02,new lot,ML162,1  µM\n"
    ).encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_map_as_it_is_saved(tmp_path, content):
    (tmp_path / "map.csv").write_bytes(content)
    plate = read_plate_map(tmp_path / "map.csv")
    assert plate.place("p0", "A1-Site_0") == Place("A1", "DMSO", True)
    assert plate.place("p7", "B02_0001") == Place("B2", "ML162 1 µM", False)
    assert plate.place("p1", "p1") == plate.place("p3", "Pos3") == Place()


def test_fields_are_named_by_id_or_by_label(tmp_path):
    (tmp_path / "map.csv").write_text("field,well,control\np0,C3,\nLeft Dish,,x\n,C3,yes")
    plate = read_plate_map(tmp_path / "map.csv")
    assert [plate.place("p0", "Pos0"), plate.place("p1", "left dish")] == [Place("C3", "", True), Place("", "", True)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no header"),
        ("A1,DMSO\n", "no header"),
        ("well,control\nA1,maybe", "line 2: cannot tell"),
        ("well,dose\nA1,1\nA01,2", "line 3 describes A1 again"),
        ("well,dose\nA1,0,5", "line 2 has more cells"),
        ("well,dose\n,1", "names no field and no well"),
    ],
)
def test_an_ambiguous_map_names_its_fault(tmp_path, text, complaint):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(CellvigilError, match=complaint):
        read_plate_map(tmp_path / "map.csv")
