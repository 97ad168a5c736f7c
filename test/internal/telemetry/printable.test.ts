import { describe, expect, it } from "@effect/vitest"
import { printable, shorten } from "../../../src/internal/telemetry/printable.ts"
import { property, text, whole } from "../../support/property.ts"

describe("someone else's text", () => {
  property("is printed without what ends a line, steers a terminal or reorders text", { text }, ({ text }) => {
    expect(printable(text)).not.toMatch(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/u)
    expect(printable(printable(text))).toBe(printable(text))
  })

  it("is otherwise printed as it is", () => {
    expect(printable('é😀 "a"\r\n\x1b[2J')).toBe('é😀 "a"\\u000d\\n\\u001b[2J')
  })

  property("is shortened to a prefix of whole characters", { text, length: whole(1, 50) }, ({ length, text }) => {
    const short = shorten(text, length)
    expect(short.length).toBeLessThanOrEqual(length)
    expect(Buffer.from(short).toString()).toBe(short)
    expect(short).toBe(text.length <= length ? text : `${text.slice(0, Math.max(length - 2, short.length - 1))}…`)
  })
})
