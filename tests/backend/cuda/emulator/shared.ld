/* Gathers the kernels' static variables, which are their shared memory, in whole chunks. */
SECTIONS {
    .shared_memory (NOLOAD) : ALIGN(512) {
        HIDDEN(shared_start = .);
        *(.bss._Z*)
        . = ALIGN(512);
        HIDDEN(shared_end = .);
    }
} INSERT BEFORE .bss;
