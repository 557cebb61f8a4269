//! The `ratelimit` command line. See `docs/cli.md`.

fn main() -> std::process::ExitCode {
    ratelimit_core::__cli_main()
}
