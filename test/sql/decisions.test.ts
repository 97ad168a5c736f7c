import { describe, expect, it } from "@effect/vitest"
import { Arbitrary, Schema } from "effect"
import { storedKey } from "../../src/internal/sql/inbox/key.ts"
import { Floor } from "../../src/internal/sql/outbox/floor.ts"
import { Schedule } from "../../src/internal/sql/outbox/schedule.ts"

const seeded = { arbitrary: { seed: 1, runs: 300 } }

const below = (limit) => Arbitrary.schema(Schema.Int.check(Schema.isBetween({ minimum: 0, maximum: limit - 1 })))
const listOf = (item, minLength, maxLength) => Arbitrary.array(item, { minLength, maxLength })

describe("the floor", () => {
  it.prop(
    "never passes a row that is left to claim, however writers commit",
    [listOf(below(10), 100, 200)],
    ([steps]) => {
      const floor = new Floor()
      const open = new Map()
      let [visible, lastId, lastTransaction] = [[], 0n, 0n]
      for (const step of steps) {
        const writer = step % 3
        if (step < 3) {
          if (!open.has(writer)) open.set(writer, { transaction: ++lastTransaction, ids: [] })
          open.get(writer).ids.push(++lastId)
        } else if (step < 6) {
          visible = [...visible, ...(open.get(writer)?.ids ?? [])].sort((a, b) => Number(a - b))
          open.delete(writer)
        } else {
          const own = ++lastTransaction
          const oldest = [...open.values()].reduce(
            (low, { transaction }) => (transaction < low ? transaction : low),
            own
          )
          if (visible.length > 0) floor.claimed({ own, oldest }, visible.shift())
        }
        const left = [...visible, ...[...open.values()].flatMap(({ ids }) => ids)]
        expect(left.filter((id) => id <= floor.value)).toEqual([])
      }
    },
    seeded
  )

  it("follows a few batches behind while no writer is slow", () => {
    const floor = new Floor()
    for (let batch = 1n; batch <= 100n; batch++) floor.claimed({ own: batch, oldest: batch - 1n }, batch * 1000n)
    expect(floor.value).toBeGreaterThanOrEqual(95_000n)
  })
})

describe("the schedule", () => {
  it.prop(
    "gives a healthy destination a batch at once, however many others hang",
    [below(7), below(20)],
    ([extraSlots, hanging]) => {
      const schedule = new Schedule(100, 2 + extraSlots)
      const troubled = Array.from({ length: hanging }, (_, index) => {
        schedule.found(`down ${index}`)
        const destination = schedule.next()
        schedule.start(destination)
        schedule.finish(destination, true, 0)
        return destination
      })
      for (const destination of troubled) destination.claiming = destination.resting = false
      for (let probe; (probe = schedule.next());) schedule.start(probe)
      schedule.found("healthy")
      expect(schedule.next()?.name).toBe("healthy")
    },
    seeded
  )
})

describe("a stored key", () => {
  const pieces = ["a", "\0", "\ud800", "\udc00", "\ufffd", "sha256:", "é".repeat(100)]
  const key = Arbitrary.map(listOf(below(pieces.length), 1, 3), (picks) => picks.map((pick) => pieces[pick]).join(""))

  it.prop(
    "fits a text column, and is shared by no other key",
    [listOf(key, 20, 40)],
    ([some]) => {
      const keys = new Set([...some, ...some.map(storedKey)])
      const stored = [...keys].map((text) => Buffer.from(storedKey(text)))
      expect(stored.filter((bytes) => bytes.length > 255 || bytes.includes(0))).toEqual([])
      expect(new Set(stored.map(String)).size).toBe(keys.size)
    },
    seeded
  )
})
