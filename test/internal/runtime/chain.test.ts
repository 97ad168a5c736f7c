import { expect, it } from "@effect/vitest"
import { Chain } from "../../../src/internal/runtime/chain.ts"
import { among, listOf, property } from "../../support/property.ts"

// A number makes the item with that number leave, whether or not it is there.
property(
  "a Chain keeps the order of a Set",
  { steps: listOf(among("add", "add", "add", 0, 1, 2, 3, 4), 30) },
  ({ steps }) => {
    const [chain, set, places] = [new Chain(), new Set(), []]
    for (const step of steps) {
      if (step === "add") set.add(places.push(chain.add(places.length)) - 1)
      else {
        places[step]?.leave()
        set.delete(step)
      }
      const items = [...set]
      expect([[...chain], chain.size]).toEqual([items, items.length])
      expect([chain.first?.item, chain.last?.item]).toEqual([items[0], items.at(-1)])
    }
  }
)

it("a walk along a Chain goes on when items leave, and skips those that left or came meanwhile", () => {
  const chain = new Chain()
  const places = ["a", "b", "c"].map((item) => chain.add(item))
  const seen = []
  for (const item of chain) {
    seen.push(item)
    places[0].leave()
    places[1].leave()
    chain.add("late")
  }
  expect(seen).toEqual(["a", "c"])
})
