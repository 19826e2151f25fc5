import json
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence
from playwright.sync_api import sync_playwright

from saferl_dual.envs.registry import resolve
from saferl_dual.evaluation.episodes import run_all
from saferl_dual.evaluation.inspection import forecasts
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.runs.weights import read_critic
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.replay import failures, moments_of
from saferl_dual.workflows.specification.changes import named_changes
from tests.conftest import REFERENCE, ROOT
from tests.toys import Painted

HOSTILE = "<img src=x onerror=alert(1)> $x^$ & é"
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def visit():
    """Opens a file in a browser that is offline, and returns the page once it has asked for nothing else."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)

        def open_page(path):
            page, events = browser.new_context(offline=True).new_page(), []
            page.on("request", lambda request: events.append(request.url))
            for kind in ("dialog", "console", "pageerror"):
                page.on(kind, events.append)
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
            page.set_viewport_size({"width": 375, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            return page

        yield open_page


def test_the_page_of_a_run(cli, visit, tmp_path):
    run = shutil.copytree(REFERENCE, tmp_path / HOSTILE)
    assert cli("report", run)[0] == 0
    page, upper = visit(run / "report.html"), json.loads((run / "certificate.json").read_text())["constraints"]
    assert page.inner_text("h1").startswith(HOSTILE)
    assert page.inner_text("#verdict").startswith(
        f"Met: P(collision in an episode) is at most {upper['collision']['upper']:.3g}"
    )
    captions = page.locator("figcaption").all_inner_texts()
    assert len([each for each in captions if re.search("Episode.*cost [1-9]", each)]) >= 3
    assert all(word in page.inner_text("body") for word in ("predicts no probability", "n_envs = 1024", "numba"))


@pytest.mark.slow
def test_the_page_of_a_frontier(cli, visit, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format1/frontier", tmp_path / "frontier")
    shutil.copytree(REFERENCE, folder / "runs/delta0.05_seed1")
    runs = [json.loads(path.read_text()) for path in folder.glob("runs/*/certificate.json")]
    safest, boldest = sorted(runs, key=lambda each: each["constraints"]["collision"]["estimate"])
    assert cli("report", folder, "--out", tmp_path / "page.html")[0] == 0
    page = visit(tmp_path / "page.html")
    pattern = f"2 of 2 runs met .* from {boldest['mean_return']:.4g} at .* to {safest['mean_return']:.4g} at"
    assert re.match(pattern, page.inner_text("#verdict"))
    assert page.locator("table").first.locator("tr").count() == 3
    assert page.get_by_role("heading", name="Training for").count() == 2


@pytest.mark.slow
def test_a_critic_of_probabilities_is_shown_to_be_calibrated(cli, visit, tmp_path):
    settings = 'task = "tests.toys:Weather"\ndelta = 0.5\nsteps = 15000\n[cost]\nsignal = "first_hit"\ngamma = 1\n'
    (tmp_path / "weather.toml").write_text(settings)
    cli("train", tmp_path / "weather.toml", "--out", run := tmp_path / "run")
    evaluation = prepare_evaluation(run, named_changes("tests.toys:Weather"), episodes=1500)
    expected, came = forecasts(evaluation.policy, *read_critic(evaluation.run, evaluation.policy), evaluation.settings)
    for third in np.array_split(np.argsort(expected), 3):
        assert expected[third].mean() == pytest.approx(came[third].mean(), abs=0.07)
    assert expected.std() > 0.1

    cli("report", run)
    assert "name the environment again with --env" in visit(run / "report.html").inner_text("body")
    cli("report", run, "--env", "tests.toys:Weather")
    assert visit(run / "report.html").get_by_alt_text("Calibration").count() == 1


@pytest.mark.parametrize("command", ["report", "replay"])
def test_a_users_file_is_not_replaced(cli, run, tmp_path, command):
    (tmp_path / "mine").write_text("notes")
    status, _, err = cli(command, run, "--out", tmp_path / "mine")
    assert (status, "exists already" in err, (tmp_path / "mine").read_text()) == (2, True, "notes")


def test_a_page_does_not_replace_a_replay(cli, run, tmp_path):
    assert cli("replay", run, "--out", tmp_path / "a.gif")[0] == 0
    assert cli("report", run, "--out", tmp_path / "a.gif")[0] == 2
    assert cli("report", run, "--env", "another:make")[0] == 2


def test_a_cost_that_two_requirements_read_is_shown_once():
    [alone], [beside] = (
        failures(prepare_evaluation(REFERENCE, named_changes(cost_limit=limit), episodes=300), 1)
        for limit in (None, 25)
    )
    assert beside.cost == alone.cost > 0


def test_a_picture_of_shares_is_not_black():
    def make():
        env = Painted()
        env.render = lambda: np.full((4, 4, 3), 0.5)
        return env

    assert next(resolve(make).moments(["cost"], 1, 0, [])).view.tolist() == np.full((4, 4, 3), 127).tolist()


@pytest.mark.parametrize("action_mode", ["mean", "sample"])
def test_failures_are_those_of_the_certificate_and_lie_in_hazards(action_mode):
    evaluation = prepare_evaluation(REFERENCE, named_changes(action_mode=action_mode), episodes=300)
    failed = failures(evaluation, 300)
    costs = run_all(policy_of(evaluation.policy), evaluation.settings).cost[:, 0]
    assert [each.number for each in failed] == np.flatnonzero(costs).tolist() != []
    for view, _, cost in list(moments_of(evaluation, failed[0]))[:-1]:
        inside = any(np.hypot(each.x - view[0].x, each.y - view[0].y) < 0.2 for each in view if each.kind == "hazard")
        assert cost > 0 if inside else cost < 4


@pytest.mark.parametrize("task", ["SafetyPointButton1-v0", "SafetyPointCircle2-v0", "SafetyPointPush1-v0"])
def test_both_engines_show_the_same_kinds_and_sizes(task):
    def sizes(engine):
        view = next(resolve(task, engine).moments(["cost"], 1, 0, [])).view
        assert view[0].kind == "robot"
        return sorted((each.kind, *np.round(each[4:], 3) * (each.kind not in ("wall", "goal"))) for each in view)

    assert sizes("native") == sizes("mujoco")


@pytest.mark.slow
def test_a_replay_from_above(cli, tmp_path):
    assert cli("replay", REFERENCE, "--failures", 1, "--out", tmp_path / "a.gif")[0] == 0
    frames = [
        np.array(frame.convert("RGB"))[30:]
        for frame in list(ImageSequence.all_frames(Image.open(tmp_path / "a.gif")))[::83]
    ]
    has_cross = [(frame == (0xE0, 0x30, 0x1E)).all(-1).any() for frame in frames]
    assert (len(frames), has_cross[0], has_cross[-1]) in [(3, False, True), (4, False, True)]


@pytest.mark.slow
def test_a_users_environment_renders_itself(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Painted-v0", gym.envs.registration.EnvSpec("Painted-v0", "tests.toys:Painted"))
    cli("train", "tests.toys:Painted", "--delta", 0.5, "--steps", 100, "--out", run := tmp_path / "run")
    for words in (["--env", "Painted-v0", "--transfer"], ["--env", "tests.toys:Painted"]):
        assert cli("replay", run, "--failures", 2, *words)[0] == 0
        frames = ImageSequence.all_frames(Image.open(run / "replay.gif"))
        assert [frame.convert("L").getpixel((180, 40)) for frame in frames].count(255) == 2
    for words, message in [
        ([], "name it again with --env"),
        (["--env", "tests.toys:doomed", "--transfer"], "gives no picture"),
        (["--env", "tests.toys:Painted", "--episodes", 200], "from 0 to 199"),
    ]:
        status, _, err = cli("replay", run, *words)
        assert (status, message in err) == (2, True), err
