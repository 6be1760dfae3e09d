# A guest in one boot sector that writes to its data disk when told to. A Linux guest takes minutes to boot in the
# emulated host.
#
# For the key of the digit N, it fills the Nth block of 32 KiB on its second virtio disk with that digit, has the disk
# flush it, and prints `flushed N`. It obeys the power button. It drives the disk by virtio's legacy interface, which
# needs the machine `pc`. The build supplies the symbol MARKER, a character.

        .code16
        .intel_syntax noprefix

        .equ SERIAL_DATA, 0x3f8
        .equ PM_STATUS, 0x600
        .equ PM_ENABLE, 0x602
        .equ PM_CONTROL, 0x604
        .equ POWER_BUTTON, 0x100
        .equ POWER_OFF, 0x2000

        # The disk's registers, counted from its first port.
        .equ FEATURES, 4
        .equ QUEUE_PAGE, 8
        .equ QUEUE_SIZE, 12
        .equ QUEUE_NOTIFY, 16
        .equ DEVICE_STATUS, 18
        .equ FEATURE_FLUSH, 1 << 9
        .equ DRIVER_FOUND, 3
        .equ DRIVER_READY, 7
        .equ WRITE, 1
        .equ FLUSH, 4

        # One request's header and result, the queue, and the request's data.
        .equ HEADER, 0x600
        .equ RESULT, 0x610
        .equ DESCRIPTORS, 0x1000
        .equ QUEUE_END, 0x7000
        .equ BLOCK, 0x8000
        .equ BLOCK_BYTES, 0x8000

        # Sends VALUE, by way of REGISTER, to one of the disk's registers. BP holds the disk's first port.
        .macro tell offset, register, value
        lea dx, [bp + \offset]
        mov \register, \value
        out dx, \register
        .endm

        .globl _start
_start:
        xor ax, ax
        mov ds, ax
        mov es, ax
        mov ss, ax
        mov sp, 0x7c00
        cld
        sti

        mov di, HEADER
        mov cx, QUEUE_END - HEADER
        rep stosb
        mov si, offset chain
        mov di, DESCRIPTORS
        mov cx, 3 * 16
        rep movsb

        # The BIOS finds the second virtio disk, lets it reach memory, and reads its first port.
        mov ax, 0xb102
        mov cx, 0x1001
        mov dx, 0x1af4
        mov si, 1
        int 0x1a
        mov ax, 0xb10c
        mov di, 4
        mov cx, 5
        int 0x1a
        mov ax, 0xb109
        mov di, 0x10
        int 0x1a
        and cx, ~3
        mov bp, cx

        tell DEVICE_STATUS, al, 0
        tell DEVICE_STATUS, al, DRIVER_FOUND
        tell FEATURES, eax, FEATURE_FLUSH
        # The ring of requests follows the descriptors, of which there are 256 or 1024. From here on, BX points to it.
        lea dx, [bp + QUEUE_SIZE]
        in ax, dx
        imul bx, ax, 16
        add bx, DESCRIPTORS
        # This flag asks for no interrupts.
        mov byte ptr [bx], 1
        tell QUEUE_PAGE, eax, DESCRIPTORS/0x1000
        tell DEVICE_STATUS, al, DRIVER_READY

        mov dx, PM_ENABLE
        mov ax, POWER_BUTTON
        out dx, ax
        mov si, offset greeting
        call print

idle:   hlt
        mov dx, PM_STATUS
        in ax, dx
        test ax, POWER_BUTTON
        jnz power_off
        # The BIOS says whether a key waits, and then hands it over.
        mov ah, 1
        int 0x16
        jz idle
        mov ah, 0
        int 0x16

        mov [digit], al
        mov di, BLOCK
        mov cx, BLOCK_BYTES
        rep stosb
        and ax, 0xf
        imul ax, BLOCK_BYTES / 512
        mov [HEADER + 8], ax
        mov byte ptr [HEADER], WRITE
        mov byte ptr [DESCRIPTORS + 14], 1
        call request
        # A flush has no data, so its header leads straight to its result.
        mov byte ptr [HEADER], FLUSH
        mov byte ptr [DESCRIPTORS + 14], 2
        call request
        mov si, offset flushed
        call print
        jmp idle

power_off:
        mov dx, PM_CONTROL
        mov ax, POWER_OFF
        out dx, ax
halt:   hlt
        jmp halt

# Hands the chain to the disk and waits for it. After an error, the guest does nothing more.
request:
        inc word ptr [bx + 2]
        tell QUEUE_NOTIFY, ax, 0
1:      hlt
        # The ring of answers is on the next page. Each ring counts its entries in its second word.
        mov ax, [bx + 0x1000 + 2]
        cmp ax, [bx + 2]
        jne 1b
        cmp byte ptr [RESULT], 0
        jne halt
        ret

# Sends the string at SI to the serial port.
print:
        mov dx, SERIAL_DATA
1:      lodsb
        test al, al
        jz 2f
        out dx, al
        jmp 1b
2:      ret

# Each descriptor has an address, a length, flags and the next one's index. Flag 1 says that there is a next one, and
# flag 2 that the disk writes here.
        .macro descriptor address, length, flags, next
        .quad \address
        .long \length
        .word \flags, \next
        .endm
chain:  descriptor HEADER, 16, 1, 1
        descriptor BLOCK, BLOCK_BYTES, 1, 2
        descriptor RESULT, 1, 2, 0

greeting:
        .ascii "marker: "
        .byte MARKER
        .asciz "\r\nguest ready\r\n"
flushed:
        .ascii "flushed "
digit:  .asciz "0\r\n"

        # An empty partition table, so that no tool takes code for partitions.
        .org 440
        .org 510
        .word 0xaa55
