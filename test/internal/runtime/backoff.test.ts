import { expect } from "@effect/vitest"
import { backoff } from "../../../src/internal/runtime/backoff.ts"
import { anyOf, property, whole } from "../../support/property.ts"

property(
  "a back-off is nothing, then its initial wait, and doubles up to its maximum",
  { attempt: anyOf(whole(1, 20), whole(1, 1e9)), initial: whole(1, 5000), max: whole(5000, 1e9) },
  ({ attempt, initial, max }) => {
    const at = (n) => backoff(n, initial, max)
    expect([at(0), at(1), at(attempt + 1)]).toEqual([0, initial, Math.min(max, 2 * at(attempt))])
  }
)
