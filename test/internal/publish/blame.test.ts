import { describe, expect, it } from "@effect/vitest"
import { blame } from "../../../src/internal/publish/blame.ts"
import { closed, connectionLost, refusal } from "../../../src/internal/transport/errors.ts"
import { among, listOf, property, whole } from "../../support/property.ts"

const sizes = listOf(whole(1, 9), 8)
const proven = among(true, false)

describe("blame", () => {
  property("knows nothing when the connection ends", { sizes, proven }, ({ proven, sizes }) => {
    for (const error of [connectionLost("reset"), closed()]) {
      expect(blame(error, sizes, proven)).toEqual(sizes.map(() => "unknown"))
    }
  })

  property("finds the first body over a limit, and clears those behind it", { sizes, proven }, ({ proven, sizes }) => {
    const culprit = sizes.findIndex((size) => size > 6)
    if (culprit < 0) return
    const error = refusal(406, `PRECONDITION_FAILED - message size ${sizes[culprit]} is larger than max size 6`)
    expect(blame(error, sizes, proven).join()).toMatch(new RegExp(`^(unknown,){${culprit}}refused(,discarded)*$`))
  })

  it.each([
    [404, "no exchange 'e'", false, "refused"],
    [404, "no exchange 'e'", true, "unknown"],
    [403, "access to exchange 'e' refused", false, "refused"],
    [403, "access to topic 'k' in exchange 'e' refused", false, "unknown"],
    [406, "invalid expiration", false, "unknown"]
  ])("reads %i %s, on a channel that had a confirm (%s), as %s for several", (code, text, proven, expected) => {
    expect(blame(refusal(code, text), [1, 1], proven)).toEqual([expected, expected])
  })

  it("lays any refusal on a lone publish", () => {
    expect(blame(refusal(406, "invalid expiration"), [1], true)).toEqual(["refused"])
  })
})
