//! The `engine` command.

fn main() -> std::process::ExitCode {
    bracket_engine::internal::main()
}
