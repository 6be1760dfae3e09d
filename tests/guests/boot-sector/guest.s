# A whole guest in one boot sector. It greets the serial port, then powers off when the ACPI button is pressed.
#
# The build supplies the file `marker`, and the symbols LISTEN_AFTER and STOP_AFTER in timer ticks.

        .code16
        .intel_syntax noprefix

        .equ SERIAL_DATA, 0x3f8
        .equ SERIAL_STATUS, 0x3fd
        .equ SERIAL_IDLE, 0x20
        # SeaBIOS puts the ACPI registers here on both `pc` and `q35`.
        .equ PM_STATUS, 0x600
        .equ PM_ENABLE, 0x602
        .equ PM_CONTROL, 0x604
        .equ POWER_BUTTON, 0x100
        .equ POWER_OFF, 0x2000
        .equ BIOS_TICKS, 0x46c

        .globl _start
_start:
        xor ax, ax
        mov ds, ax
        mov ss, ax
        mov sp, 0x7c00
        cld
        sti
        mov si, offset greeting
        call print

        # QEMU drops presses until the button is enabled, which is how a real guest loses one during boot.
        mov ecx, LISTEN_AFTER
        call pass_time
        mov dx, PM_ENABLE
        mov ax, POWER_BUTTON
        out dx, ax
        mov si, offset ready
        call print

idle:   hlt
        call take_press
        jz idle

        mov ecx, STOP_AFTER
        call pass_time
        mov si, offset farewell
        call print
        mov dx, PM_CONTROL
        mov ax, POWER_OFF
        out dx, ax
off:    hlt
        jmp off

# Lets ECX ticks go by, reporting any press.
pass_time:
        jecxz 2f
        mov bx, [BIOS_TICKS]
1:      hlt
        call take_press
        cmp bx, [BIOS_TICKS]
        je 1b
        dec ecx
        jmp pass_time
2:      ret

# Acknowledges and reports a press. Sets the zero flag if there was none.
take_press:
        mov dx, PM_STATUS
        in ax, dx
        and ax, POWER_BUTTON
        jz 1f
        out dx, ax
        mov si, offset pressed
        call print
        or al, 1
1:      ret

# Sends the string at SI to the serial port.
print:
        mov dx, SERIAL_STATUS
        in al, dx
        test al, SERIAL_IDLE
        jz print
        lodsb
        test al, al
        jz 1f
        mov dx, SERIAL_DATA
        out dx, al
        jmp print
1:      ret

greeting:
        .ascii "marker: "
        .incbin "marker"
        .asciz "\r\n"
ready:  .asciz "guest ready\r\n"
pressed:
        .asciz "power button\r\n"
farewell:
        .asciz "clean shutdown\r\n"

        # An empty partition table, so that no tool takes code for partitions.
        .org 440
        .org 510
        .word 0xaa55
