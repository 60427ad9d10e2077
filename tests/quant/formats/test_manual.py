from eightfold.quant.formats import FORMATS
from support.operator_table import PAGE, updated_page


def test_the_lists_of_operators_are_those_of_the_code():
    assert PAGE.read_text("utf-8") == updated_page(), "run tests/support/operator_table.py"


def test_every_extension_is_listed():
    page = PAGE.read_text("utf-8")
    assert [ext for form in FORMATS for ext in form.extensions if f"`{ext}`" not in page] == []
