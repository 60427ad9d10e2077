/* Arm's MPS2 board with a Cortex-M3, M4 or M7. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS {
  .text : {
    LONG(ORIGIN(RAM) + LENGTH(RAM))
    KEEP(*(.vectors))
    *(.text* .rodata*)
  } > FLASH

  .data : { *(.data*) } > RAM
  ASSERT(SIZEOF(.data) == 0, "startup.c does not copy initialised variables to RAM")

  .bss : ALIGN(4) {
    bss_start = .;
    *(.bss* COMMON)
    bss_end = .;
  } > RAM
}
