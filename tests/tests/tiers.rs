//! Says which tests this run leaves out, since cargo skips a whole target without a word.

fn main() {
    // Tools that list the tests read this program's output as such a list.
    if std::env::args().any(|argument| argument == "--list") {
        return;
    }
    if !cfg!(feature = "redis") {
        println!(
            "Left out: the tests that need Redis, which are `faults`, `simulation` and some of those\n\
             shown as ignored, and the tests of `metrics-0-24`. Run `scripts/test` to add them.\n"
        );
    }
    if !cfg!(feature = "full") {
        println!(
            "Left out: the tests that need proxies, Prometheus or real clients, which are shown as\n\
             ignored, and `released`. Run `scripts/test --full` for every test.\n"
        );
    }
}
