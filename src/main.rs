fn main() -> std::process::ExitCode {
    portreeve::run()
}
