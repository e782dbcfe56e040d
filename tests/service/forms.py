"""What a person does with the page's forms."""


def fill(tab, action, note, by="Ana"):
    tab.locator("#stream").get_by_role("button", name=action).click()
    tab.get_by_label("Your name").fill(by)
    tab.get_by_label("Note").fill(note)


def act(tab, action, note, by="Ana"):
    fill(tab, action, note, by)
    tab.keyboard.press("Enter")
