"""bench/all, on pages of its own."""

import subprocess
import sys
from pathlib import Path

ALL = Path(__file__).parents[1] / "bench/all"


def block(declaration, figures="old\n"):
    return f"<!-- bench {declaration} -->\n{figures}<!-- /bench -->\n"


def rerun(folder, *blocks):
    page = folder / "page.md"
    page.write_text("# Page\n\n" + "between\n".join(blocks))
    command = [sys.executable, ALL, "--docs", folder, "--data", folder / "absent"]
    return subprocess.run(command, capture_output=True, text=True), page.read_text()


def test_figures_are_replaced_and_stamped_even_when_a_target_is_missed(tmp_path):
    done, page = rerun(
        tmp_path,
        block(r"table: printf '| a |\n|---|\n| %s |\n' $((6 * 7))"),
        block("slow: echo MISSED by $((1 + 1)) s; exit 1"),
    )
    assert done.returncode == 0 and "a target is MISSED" in done.stdout
    assert "\n| 42 |\n" in page and "```text\nMISSED by 2 s\n```" in page and "old" not in page
    assert page.count("cores of") == 2 and "<!-- /bench -->\nbetween\n" in page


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
