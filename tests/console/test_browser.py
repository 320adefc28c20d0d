"""In headless Chromium."""

import pytest

from support.console import PHONE


def test_a_person_signs_in_approves_by_keyboard_and_sees_a_stale_approval_refused(shop, browser):
    agent = shop.console.client("agent")
    agent.refund("T1", 6000, order="<script>document.title = 'ran'</script><img src=/ran>")
    stale = agent.refund("T2", 7000)["action"]
    page, asked, complaints = shop.console.page(browser, "approver"), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto("/inbox")
    assert "<script>document.title" in page.inner_text("main")
    assert (page.title(), complaints) == ("Inbox · Tallystick", [])
    assert all(url.startswith((f"{shop.console.url}/inbox", f"{shop.console.url}/static/")) for url in asked)

    for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert "Approved, not yet run" in page.inner_text("[role=status]")
    assert shop.guard.actions(state="APPROVED")[0].args["cents"] == 6000

    agent.refund("T2", 70000)
    page.get_by_role("button", name="Approve").click()
    assert "was not recorded" in page.inner_text("[role=alert]")
    assert shop.guard.action(stale).state == "VOID"
    assert [each.args["cents"] for each in shop.guard.actions(state="PENDING")] == [70000]

    page.goto("/inbox")
    page.get_by_label("Note").fill("Too much")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "Rejected" in page.inner_text("[role=status]")


@pytest.mark.parametrize("language", ["en", "ja"])
def test_no_page_is_wider_than_a_phone(shop, browser, language):
    agent, shop.fault = shop.console.client("agent"), "overpay"
    actions = [agent.refund(f"T{cents}", cents, order="W" * 400)["action"] for cents in (1, 6000)]
    page = shop.console.page(browser, "approver", size=PHONE, language=language)
    for path in ("/inbox", "/attention", "/actions", "/sign-in", "/missing", *(f"/actions/{one}" for one in actions)):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        assert page.get_attribute("html", "lang") == language
