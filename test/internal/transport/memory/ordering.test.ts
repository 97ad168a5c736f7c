import { expect } from "@effect/vitest"
import { Backlog } from "../../../../src/internal/transport/memory/backlog.ts"
import { matchesTopic } from "../../../../src/internal/format/topic.ts"
import { among, listOf, property } from "../../../support/property.ts"

property(
  "a backlog gives up the highest priority first, and the earliest among equals",
  { steps: listOf(among(0, 1, 2, "take"), 80) },
  ({ steps }) => {
    const backlog = new Backlog()
    let expected = []
    for (const [arrival, priority] of steps.entries()) {
      if (priority === "take") {
        expect(backlog.head).toBe(expected.shift())
        backlog.dropHead()
      } else {
        const entry = { message: { body: Buffer.alloc(3) }, priority, arrival }
        backlog.add(entry)
        expected = [...expected, entry].toSorted((a, b) => b.priority - a.priority)
      }
    }
    expect([backlog.toArray(), backlog.bytes]).toEqual([expected, 3 * expected.length])
  }
)

property(
  "a topic pattern matches the keys that its regular expression does",
  { pattern: listOf(among("a", "b", "*", "#"), 4), key: listOf(among("a", "b"), 4) },
  ({ key, pattern }) => {
    const expression = new RegExp(`^${pattern.map((word) => ({ "*": ".", "#": ".*" })[word] ?? word).join("")}$`)
    expect(matchesTopic(pattern.join("."), key.join("."))).toBe(expression.test(key.join("")))
  }
)
