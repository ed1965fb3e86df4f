from docs.write_settings import PAGE, page


def test_the_page_of_settings_is_current():
    assert PAGE.read_text() == page(), "run docs/write_settings.py"
