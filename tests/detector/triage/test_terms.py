import pytest

from detector.triage.lookup import terms_and_files
from stream_features.errors import UserError


@pytest.mark.parametrize(("content", "cause"), [("", "to look up$"), ("d41d8cd9" * 4, "such as a hash")])
def test_a_file_with_nothing_to_look_up_is_refused(tmp_path, content, cause):
    (tmp_path / "list.txt").write_text(content)
    with pytest.raises(UserError, match=cause):
        terms_and_files([tmp_path / "list.txt"])


def test_a_word_that_may_be_a_mistyped_file_gets_a_note():
    assert terms_and_files(["example.com", "wpad", "10.0.0.1"])[1] == []
    terms, (note,) = terms_and_files(["partner.cvs"])
    assert terms.domains == ["partner.cvs"] and "is no file" in note


def test_a_word_with_a_byte_that_is_no_text_is_refused():
    with pytest.raises(UserError, match="cannot look up"):
        terms_and_files(["a[\udcff"])
