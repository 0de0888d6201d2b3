from diptych import toolkit

CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
PARTS = [{"type": "text", "text": "<b>Look</b>"}, {"type": "image_url", "image_url": {"url": "data:,AAAA"}}]


def test_conversations_show_their_text_as_text():
    messages = [{"role": "user", "content": PARTS}, {"role": "assistant", "tool_calls": [CALL]}]
    data = toolkit.load_conversations([{"id": f"<i>{n}", "messages": messages} for n in range(7)])
    whole, one = data._repr_html_(), data[0]._repr_html_()
    for page in (whole, one):
        assert "&lt;b&gt;Look&lt;/b&gt;\n[image_url]" in page
        assert "<i>" not in page
    assert "7 conversations" in whole
    assert "2 more" in whole
    assert "bash(" in one
