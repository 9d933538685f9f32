/// glibc's allocator keeps what each thread has freed, so a few large requests would count many
/// times over against the memory limit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    portreeve::run()
}
