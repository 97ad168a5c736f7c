import { expect } from "@effect/vitest"
import { Fifo } from "../../../src/internal/runtime/fifo.ts"
import { among, listOf, property } from "../../support/property.ts"

// Runs of over 1,024 make it compact itself.
property("a Fifo behaves as an Array does", { runs: listOf(among(1, 3, 1100, -1, -2, -1030), 8) }, ({ runs }) => {
  const observe = (queue, look) => {
    let next = 0
    return runs.map((run) => {
      const steps = Array.from({ length: Math.abs(run) }, () => (run > 0 ? void queue.push(next++) : queue.shift()))
      return `${steps} ${look()}`
    })
  }
  const [fifo, array] = [new Fifo(), []]
  expect(observe(fifo, () => [fifo.size, fifo.peek()])).toEqual(observe(array, () => [array.length, array[0]]))
  expect([fifo.takeAll().join(), fifo.size]).toEqual([array.join(), 0])
})
