//! Runs the Rust samples of the README and of the book as tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )+};
}

pages! {
    readme: "../README.md",
    library: "src/library.md",
    recommender: "src/recommender.md",
    tables: "src/tables.md",
    optimizers: "src/optimizers.md",
    consistency: "src/consistency.md",
    rounds: "src/rounds.md",
    failure: "src/failure.md",
    storage: "src/storage.md",
    deployment: "src/deployment.md",
    several_servers: "src/several-servers.md",
    replicas: "src/replicas.md",
    gpu: "src/gpu.md",
    gpu_server: "src/gpu-server.md",
}
