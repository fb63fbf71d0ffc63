import pytest

from cellvigil import CellvigilError
from cellvigil.labels import Label
from cellvigil.sources.labelfiles import read_labels

SAVED = {
    "plain": b"frame,x,y\n0,1.5,2\n3,40,50.25\n",
    "Excel, German": "\ufeffFrame;X;Y\r\n0;1,5;2\r\n3;40;50,25\r\n;;\r\n".encode(),
    "Excel, Unicode text": "FRAME\tX (px)\tY (px)\r\n0\t1.5\t2\r\n3\t40\t50.25".encode("utf-16"),
    "quoted decimal commas": b'sep=,\ny,x,frame\n2,"1,5",0\n"50,25",40,3\n',
    "Fiji, stack": b" ,Area,Mean,X,Y,Slice\n1,0,9,1.5,2,1\n2,0,9,40,50.25,4\n",
    "Fiji, hyperstack": b" ,X,Y,Ch,Slice,Frame\n1,1.5,2,1,1,1\n2,40,50.25,1,1,4\n",
    "Fiji, Cell Counter": b"Type,Slice,X,Y\n1,1,1.5,2\n1,4,40,50.25\n",
    "Fiji, sorted in Excel": b";X;Y;FRAME;\n7,0;1,5;2;1;\n3,0;40;50,25;4;\n",
    "napari": b"index,axis-0,axis-1,axis-2\n0.0,0.0,2.0,1.5\n1.0,3.0,50.25,40.0\n",
    "pandas": b",Frame,X,Y\n0,0,1.5,2\n1,3,40,50.25\n2,3,40,50.25\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_dots_as_they_are_saved(tmp_path, content):
    (tmp_path / "dots.csv").write_bytes(content)
    assert list(read_labels(tmp_path / "dots.csv", "cell")) == [
        Label("", 0, 1.5, 2, "cell"),
        Label("", 3, 40, 50.25, "cell"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("0,1,2,death\n", "no header"),
        ("frame,x,y,kind\n", "no labels"),
        ("x,y,kind\n1,2,death", "in which frames"),
        ("frame,x,y\n0,1,2", "line 2: the kind is ''"),
        ("frame,x,y,kind\n0,1,2,Division\n\n1,nan,2,death", "line 4: x is 'nan'"),
        ("frame,x,y,kind\n0,1,5,2,death", "line 2 has more cells"),
        ("frame,x,y,kind\n1.5,1,2,death", "line 2: there is no frame 1.5"),
        ("slice,x,y,kind\n0,1,2,death", "count from 1"),
        ("frame,x,y,kind,answer\n0,1,2,death,yes\n0,1,2,death,NO", "line 3 contradicts .*line 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, complaint):
    (tmp_path / "events.csv").write_text(text)
    with pytest.raises(CellvigilError, match=complaint):
        read_labels(tmp_path / "events.csv", None)
