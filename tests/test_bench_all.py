"""bench/all, on pages of its own."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ALL = ROOT / "bench/all"


def block(declaration, figures="old\n"):
    return f"<!-- bench {declaration} -->\n{figures}<!-- /bench -->\n"


def bench_all(folder, *words):
    command = [sys.executable, ALL, "--docs", folder / "docs", "--data", folder / "absent"]
    return subprocess.run([*command, "--no-install", *words], capture_output=True, text=True)


def rerun(folder, *blocks, names=()):
    page = folder / "docs/page.md"
    page.parent.mkdir()
    page.write_text("# Page\n\n" + "between\n".join(blocks))
    return bench_all(folder, *names), page.read_text()


def test_figures_are_replaced_and_stamped_even_when_a_target_is_missed(tmp_path):
    done, page = rerun(
        tmp_path,
        block(r"table: printf '| a |\n|---|\n| %s |\n' $((6 * 7))"),
        block("slow: echo MISSED by $((1 + 1)) s; exit 1"),
    )
    assert done.returncode == 0 and "a target is MISSED" in done.stdout
    assert "\n| 42 |\n" in page and "\nMISSED by 2 s\n" in page and "old" not in page
    assert page.count("cores of") == 2 and "<!-- /bench -->\nbetween\n" in page
    assert re.search(r"table +page.md +\d+ s  printf", bench_all(tmp_path, "--list").stdout)


def test_nested_json_becomes_a_table(tmp_path):
    _, page = rerun(tmp_path, block("""gpu: echo '{"arms": [{"w": 0.66666, "curve": [1, 2]}]}'"""))
    assert "|---|---|\n| `arms.0.w` | 0.667 |\n\n" in page


def test_the_readme_is_rewritten_after_whatever_ran(tmp_path):
    readme = tmp_path / "README.md"
    readme.write_text("\n" + block(f"summary: grep '^[0-9]' {tmp_path}/docs/page.md"))
    rerun(tmp_path, block("one: echo $((6 * 7))"), block("two: echo 2"), names=["one"])
    assert readme.read_text().endswith("-->\n\n42\n\n<!-- /bench -->\n")


def test_the_readme_repeats_the_manuals_figures():
    printed = subprocess.check_output([sys.executable, ROOT / "bench/headline.py"], text=True)
    assert printed in (ROOT / "README.md").read_text(), "run `bench/all headline`"


def test_a_failed_or_skipped_benchmark_keeps_its_figures(tmp_path):
    done, page = rerun(tmp_path, block("broken: echo half; exit 1"), block("real needs data: true"))
    assert done.returncode == 1 and page.count("old\n") == 2
    assert "FAILED" in done.stdout and "skipped: no third-party traces" in done.stdout


def test_a_declaration_without_its_end_is_refused(tmp_path):
    done, _ = rerun(tmp_path, "<!-- bench open: true -->\n", block("whole: echo 1"))
    assert done.returncode == 1 and "lacks its" in done.stderr


def test_the_manuals_declarations_are_sound():
    listed = subprocess.run([sys.executable, ALL, "--list"], capture_output=True, text=True)
    assert listed.returncode == 0 and "fleet-plan" in listed.stdout, listed.stderr
