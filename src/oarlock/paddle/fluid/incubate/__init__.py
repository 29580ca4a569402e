"""Parts of fluid that never left incubation, but that many programs use."""
