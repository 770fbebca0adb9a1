// A Raspberry Pi Pico on rp2040js, behind a pseudo-terminal.
//
//   node pico.js RP2040JS_DIRECTORY FIRMWARE.uf2 MASTER_DESCRIPTOR
//
// This replaces the boot ROM. It checks the image as the ROM would, and the UART's settings.
// It runs until the terminal's last slave descriptor is closed.
"use strict";
const fs = require("node:fs");
const { ConsoleLogger, LogLevel, RP2040 } = require(process.argv[2]);

const MASTER_DESCRIPTOR = Number(process.argv[4]);
const FLASH = 0x10000000;
const BOOT2_IN_RAM = 0x20041f00;
const BAUD = 115200;
const FUNCTION_UART = 2;
const UARTFR = 0x18;
const SLICE_INSTRUCTIONS = 2000;
const IDLE_POLLS = 100;

function exitWithError(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

function loadUf2(chip, file) {
  for (let offset = 0; offset < file.length; offset += 512) {
    const readWord = (index) => file.readUInt32LE(offset + 4 * index);
    const hasMagic = readWord(0) === 0x0a324655 && readWord(1) === 0x9e5d5157 && readWord(127) === 0x0ab16f30;
    const isForRp2040 = readWord(2) === 0x2000 && readWord(7) === 0xe48bff56 && readWord(4) === 256;
    if (!hasMagic || !isForRp2040 || readWord(6) * 512 !== file.length) {
      exitWithError("the boot ROM would reject this UF2 file");
    }
    chip.flash.set(file.subarray(offset + 32, offset + 32 + 256), readWord(3) - FLASH);
  }
}

function enterBoot2(chip) {
  let crc = -1;
  for (const byte of chip.flash.subarray(0, 252)) {
    crc ^= byte << 24;
    for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc < 0 ? 0x04c11db7 : 0);
  }
  if (crc >>> 0 !== chip.readUint32(FLASH + 252)) exitWithError("the second boot stage has a wrong checksum");
  for (let i = 0; i < 256; i++) chip.writeUint8(BOOT2_IN_RAM + i, chip.flash[i]);
  chip.core.PC = BOOT2_IN_RAM;
}

function isUartConfigured(chip) {
  const uart = chip.uart[0];
  const arePinsSelected = [0, 1].every((pin) => chip.gpio[pin].functionSelect === FUNCTION_UART);
  return arePinsSelected && uart.enabled && uart.wordLength === 8 && Math.abs(uart.baudRate / BAUD - 1) < 0.02;
}

function readTerminal(buffer) {
  try {
    return buffer.subarray(0, fs.readSync(MASTER_DESCRIPTOR, buffer));
  } catch (error) {
    if (error.code !== "EAGAIN") process.exit(0);
    return buffer.subarray(0, 0);
  }
}

const chip = new RP2040();
const uart = chip.uart[0];
chip.logger = new ConsoleLogger(LogLevel.Error, true);
loadUf2(chip, fs.readFileSync(process.argv[3]));
enterBoot2(chip);

let transmitBuffer = [];
let pollCount = 0;
const readRegister = uart.readUint32.bind(uart);
uart.readUint32 = (offset) => {
  if (offset === UARTFR && uart.rxFIFO.empty) pollCount++;
  return readRegister(offset);
};
uart.onByte = (byte) => transmitBuffer.push(byte);

const receiveBuffer = Buffer.alloc(uart.rxFIFO.size);
const sleepCell = new Int32Array(new SharedArrayBuffer(4));
for (;;) {
  const isConfigured = isUartConfigured(chip);
  const received = uart.rxFIFO.empty ? readTerminal(receiveBuffer) : [];
  if (isConfigured) received.forEach((byte) => uart.feedByte(byte));
  if (pollCount > IDLE_POLLS && !transmitBuffer.length && !received.length) Atomics.wait(sleepCell, 0, 0, 1);
  pollCount = 0;
  transmitBuffer = [];
  for (let i = 0; i < SLICE_INSTRUCTIONS; i++) {
    chip.clock.tick((chip.core.executeInstruction() * 1e9) / chip.clkSys);
  }
  if (isConfigured && transmitBuffer.length) fs.writeSync(MASTER_DESCRIPTOR, Buffer.from(transmitBuffer));
}
