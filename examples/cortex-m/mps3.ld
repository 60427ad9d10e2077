/* Arm's MPS3 board with a Cortex-M55. It starts from the ITCM, and an SRAM stands in for flash. */
MEMORY {
  ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  FLASH (r) : ORIGIN = 0x01000000, LENGTH = 2M
  RAM (rw) : ORIGIN = 0x21000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS {
  .text : {
    LONG(ORIGIN(RAM) + LENGTH(RAM))
    KEEP(*(.vectors))
    *(.text*)
  } > ITCM

  .rodata : { *(.rodata*) } > FLASH

  .data : { *(.data*) } > RAM
  ASSERT(SIZEOF(.data) == 0, "startup.c does not copy initialised variables to RAM")

  .bss : ALIGN(4) {
    bss_start = .;
    *(.bss* COMMON)
    bss_end = .;
  } > RAM
}
