"""The built-in page in headless Chromium, against the real server."""

import base64
import io
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image
from support.scripted import scripted
from support.server import Server

PAGE = Path(__file__).resolve().parents[3] / "apps" / "server" / "page"
CHAT = "**/v1/chat/completions"
SHORT = ["-n", 8, "--temp", 0, "-t", 1]
ENDLESS = {"max_tokens": 30_000, "ignore_eos": True}
MARKUP = (
    "<img src=/taken onerror=window.ran=1><script>window.ran=1</script>"
    "</p></div><iframe src=/taken></iframe><style>*{display:none}</style>"
    "<svg onload=window.ran=1> ![a](/taken) [b](javascript:window.ran=1) &lt;"
)
# Sends the document a paste, or a drop, of one file.
HAND_OVER = """([how, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, {type}));
    const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
    document.body.dispatchEvent(new (how == "drop" ? DragEvent : ClipboardEvent)(how, options));
}"""


def expect(locator):
    from playwright import sync_api  # slow to import, and most machines skip these tests

    sync_api.expect.set_options(timeout=60_000)
    return sync_api.expect(locator)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed; `make test-full` installs it")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def seeing(models):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    flags = ["-m", models / "tiny-qwen3vl.gguf", "--mmproj", projector, "--image-min-tokens", 1]
    with Server(*flags, *SHORT, "-c", 32768, "-np", 1) as server:
        yield server


class Tab:
    """The page, and all that it has asked for."""

    def __init__(self, page):
        self.page, self.requests, self.faults = page, [], []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and self.faults.append(line.text))

    def __call__(self, selector):
        return self.page.locator(selector)

    def send(self, text):
        self("#text").fill(text)
        self("#text").press("Enter")

    def ask(self, text):
        """Waits for the whole answer, and returns the request's body."""
        done = self(".exchange[aria-busy=false]")
        before = done.count()
        self.send(text)
        expect(done).to_have_count(before + 1)
        return [each for each in self.requests if "chat" in each.url][-1].post_data_json

    def add_to_next_request(self, fields):
        def add(route):
            route.continue_(post_data=json.dumps(route.request.post_data_json | fields))

        self.page.route(CHAT, add, times=1)

    def answer_next_with(self, *events):
        body = "".join(f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n" for e in events)
        self.page.route(CHAT, lambda route: route.fulfill(body=": waiting\n\n" + body), times=1)

    def hand_over(self, how, name, kind, data):
        self.page.evaluate(HAND_OVER, [how, name, kind, list(data)])

    def wait_for_polls(self, count):
        for _ in range(count):
            self.page.wait_for_event("requestfinished", lambda done: done.url.endswith("/memory"))


@pytest.fixture
def visit(browser):
    """Opens the page. It must raise nothing, keep to its policy, and ask only its own server."""

    @contextmanager
    def open_tab(server, **options):
        with browser.new_context(**options) as context:
            tab = Tab(context.new_page())
            tab.page.goto(server.url)
            expect(tab("#model option").first).to_be_attached()
            yield tab
        assert not tab.faults
        own = (f"{server.url}/", "data:image/")
        assert [each.url for each in tab.requests if not each.url.startswith(own)] == []

    return open_tab


@pytest.fixture
def tab(visit, seeing):
    with visit(seeing) as opened:
        yield opened


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def picture(kind, colour):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), colour).save(file, kind)
    return file.getvalue()


def test_no_script_parses_markup():
    parsers = (
        r"HTML\b(?!\w)|DOMParser|ContextualFragment|document\.write|srcdoc|\beval\b|Function\("
    )
    scripts = list(PAGE.glob("*.js"))
    assert scripts and not [path for path in scripts if re.search(parsers, path.read_text())]


@pytest.mark.full
def test_a_chat_shows_the_answer_and_sleep_gives_the_memory_back(visit, models, tmp_path):
    model = scripted(models, tmp_path / "m.gguf", ["<think>", "Hm.", "</think>", "Blue, ", "語."])
    with Server("-m", model, *SHORT) as server, visit(server) as tab:
        tab.ask("Why?")
        assert tab(".answer").text_content() == "Blue, 語."
        assert re.fullmatch(r"\d tokens at .+ a second · first .+ s", tab("footer").text_content())
        assert tab("details p").is_hidden()
        tab("summary").press("Enter")
        assert tab("details p").inner_text() == "Hm."

        expect(tab("#states")).to_contain_text("awake on CPU")
        tab.wait_for_polls(2)  # or the figure may be from before the chat read any weight
        awake = int(tab("#shared data").get_attribute("value"))
        tab("#sleep").click()
        expect(tab("#states")).to_contain_text("asleep")
        tab.wait_for_polls(2)
        assert server.get("/props").json["is_sleeping"]
        assert int(tab("#shared data").get_attribute("value")) < awake
        assert tab("#device data").text_content() == "0 MiB"
        assert re.search(r"M[\d.,-]+ [\d.,-]+", tab("#private .line").get_attribute("d"))

        assert tab.ask("More")["messages"] == [
            {"role": "user", "content": "Why?"},
            {"role": "assistant", "content": "Blue, 語."},
            {"role": "user", "content": "More"},
        ]
        expect(tab("#states")).to_contain_text("awake on CPU")


@pytest.mark.full
def test_markup_stays_text_even_without_the_policy(visit, seeing):
    with visit(seeing, bypass_csp=True) as tab:
        halves = MARKUP[:20], f"{MARKUP[20:]}\n```html\n{MARKUP}\n```\n"
        tab.answer_next_with(
            delta(reasoning_content=MARKUP),
            *(delta(content=half) for half in halves),
            {"error": {"message": MARKUP}},
        )
        tab.ask(MARKUP)
        for place in (".question p", "details p", ".answer p", ".answer pre", "#chat-error"):
            assert tab(place).text_content() == MARKUP
            assert tab(f"{place} *").count() == 0
        assert tab.page.evaluate("window.ran") is None
        assert not [each for each in tab.requests if "taken" in each.url]


@pytest.mark.full
def test_images_are_chosen_pasted_dropped_and_removed(tab):
    files = {kind: picture(kind, "red") for kind in ("png", "jpeg", "webp")}
    with tab.page.expect_file_chooser() as chooser:
        tab("#attach").click()
    chooser.value.set_files({"name": "a", "mimeType": "image/png", "buffer": files["png"]})
    expect(tab("#pictures img")).to_have_count(1)
    more = [("paste", "jpeg"), ("drop", "png"), ("drop", "webp")]
    for count, (how, kind) in enumerate(more, 2):
        tab.hand_over(how, f"{how}.{kind}", f"image/{kind}", files[kind])
        expect(tab("#pictures img")).to_have_count(count)
    tab.page.get_by_label("Remove drop.png").click()
    tab.hand_over("drop", "notes.txt", "text/plain", b"words")
    expect(tab("#chat-error")).to_contain_text("notes.txt cannot be read")

    *images, text = tab.ask("What are these?")["messages"][0]["content"]
    assert text == {"type": "text", "text": "What are these?"}
    assert [image["image_url"]["url"] for image in images] == [
        f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
        for kind, data in files.items()
    ]
    assert tab(".question img").evaluate_all("all => all.map(i => i.naturalWidth)") == [64] * 3
    assert tab("#pictures img").count() == 0


@pytest.mark.full
@pytest.mark.parametrize("how", ["button", "escape", "new chat"])
def test_stopping_frees_the_only_slot(tab, how):
    tab.add_to_next_request(ENDLESS)
    tab.send("Go on")
    expect(tab(".answer")).not_to_be_empty()
    expect(tab("#states")).to_contain_text("1 running")
    tab("#sleep").click()
    expect(tab("#memory-error")).to_contain_text("(409)")
    if how == "escape":
        tab.page.keyboard.press("Escape")
    else:
        tab.page.get_by_role("button", name="Stop" if how == "button" else "New chat").click()
    expect(tab("#states")).to_contain_text("awake")
    if how != "new chat":
        expect(tab("footer")).to_contain_text("Stopped")
    assert tab("#text").input_value() == tab("#chat-error").text_content() == ""
    assert len(tab.ask("Again")["messages"]) == (1 if how == "new chat" else 3)


@pytest.mark.full
def test_a_refused_message_returns_to_the_draft(tab):
    tab.hand_over("drop", "cut.png", "image/png", picture("png", "red")[:60])
    expect(tab("#pictures img")).to_have_count(1)
    tab.send("Look")
    expect(tab("#chat-error")).to_contain_text("(400)")
    assert (tab("#text").input_value(), tab(".exchange").count()) == ("Look", 0)
    tab.page.get_by_label("Remove cut.png").click()
    assert tab.ask("Look")["messages"] == [{"role": "user", "content": "Look"}]
    assert tab("#chat-error").text_content() == ""


@pytest.mark.full
def test_a_broken_connection_is_told_and_the_page_recovers(tab):
    tab.answer_next_with(delta(content="Half"))
    tab.ask("Tell me")
    assert "connection ended" in tab("#chat-error").text_content()
    assert tab(".answer").text_content() == "Half"
    tab.page.context.set_offline(True)
    expect(tab("#memory-error")).to_have_text("The server does not answer.")
    expect(tab("#private data")).to_have_text("unknown")
    tab.page.context.set_offline(False)
    expect(tab("#memory-error")).to_be_empty()


@pytest.mark.full
def test_settings_and_new_lines_need_no_mouse(tab):
    keyboard = tab.page.keyboard
    tab("#show-settings").press("Enter")
    for typed in ("Be brief.", "0.5", "3", " "):
        keyboard.press("Tab")
        keyboard.type(typed)
    keyboard.press("Escape")
    tab("#text").fill("one")
    keyboard.press("Shift+Enter")
    body = tab.ask(tab("#text").input_value() + "two")
    assert [message["content"] for message in body["messages"]] == ["Be brief.", "one\ntwo"]
    assert (body["temperature"], body["max_tokens"], body["reasoning_effort"]) == (0.5, 3, "none")


@pytest.mark.full
def test_polling_lets_an_idle_model_fall_asleep(visit, models):
    flags = ["-m", models / "tiny-qwen2.gguf", *SHORT, "--sleep-idle-seconds", 2]
    with Server(*flags) as server, visit(server) as tab:
        tab.ask("Hello")
        expect(tab("#states")).to_contain_text("awake")
        expect(tab("#states")).to_contain_text("asleep")


@pytest.mark.full
def test_models_are_chosen_behind_a_key(visit, models, tmp_path):
    odd = "<img src=x onerror=window.ran=1>"
    shutil.copy(models / "tiny-qwen2.gguf", tmp_path / f"{odd}.gguf")
    shutil.copy(models / "tiny-llama.gguf", tmp_path / "llama.gguf")
    key = {"username": "anyone", "password": "secret"}
    with (
        Server("--models-dir", tmp_path, *SHORT, key="secret") as server,
        visit(server, http_credentials=key) as tab,
    ):
        assert sorted(tab("#model option").all_text_contents()) == [odd, "llama"]
        for name in ("llama", odd):
            tab("#model").select_option(name)
            assert tab.ask("Hello")["model"] == name
            expect(tab("#states .awake").filter(has_text=name)).to_be_visible()
        assert tab("#attach").is_hidden()
        tab.hand_over("paste", "a.png", "image/png", picture("png", "red"))
        expect(tab("#chat-error")).to_have_text("This model does not read images.")


@pytest.mark.full
@pytest.mark.parametrize(("scheme", "width"), [("light", 320), ("dark", 1280)])
def test_everything_fits_the_screen_in_its_colours(visit, seeing, scheme, width):
    with visit(seeing, color_scheme=scheme, viewport={"width": width, "height": 640}) as tab:
        tab.answer_next_with(delta(content=f"{'w' * 3000}\n```\n{'x' * 500}\n```\nEnd"), "[DONE]")
        tab.ask("y" * 300)
        tab("#text").fill("z\n" * 5)
        for control in ("#model", "#new-chat", "#sleep", "#device", "#send", "footer"):
            expect(tab(control)).to_be_in_viewport(ratio=0.99)
        for box in ("html", "#scroller"):
            assert tab(box).evaluate("box => box.scrollWidth <= box.clientWidth")
        shot = Image.open(io.BytesIO(tab.page.screenshot())).convert("L").resize((1, 1))
        assert (shot.getpixel((0, 0)) > 128) == (scheme == "light")
