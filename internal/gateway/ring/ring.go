// Package ring is a first-in, first-out queue that allocates only to grow.
package ring

// A Queue holds values in order of arrival. The zero value is ready.
type Queue[T any] struct {
	slots      []T // a power of two long
	head, size int
}

// Len returns how many values the queue holds.
func (q *Queue[T]) Len() int { return q.size }

// Cap returns how many values it has space for.
func (q *Queue[T]) Cap() int { return len(q.slots) }

// Push adds a zero value at the back and returns it. Like the results of Front
// and Back, it is valid until the queue next changes.
func (q *Queue[T]) Push() *T {
	if q.size == len(q.slots) {
		q.resize(max(2*q.size, 1))
	}
	q.size++
	return q.Back()
}

// Front returns the oldest value. The queue must not be empty.
func (q *Queue[T]) Front() *T { return &q.slots[q.head] }

// Back returns the newest value. The queue must not be empty.
func (q *Queue[T]) Back() *T { return q.At(q.size - 1) }

// At returns the value that has i older ones.
func (q *Queue[T]) At(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

// Pop removes the oldest value.
func (q *Queue[T]) Pop() {
	var zero T
	q.slots[q.head] = zero
	q.head, q.size = (q.head+1)&(len(q.slots)-1), q.size-1
}

// PopBack removes the newest value.
func (q *Queue[T]) PopBack() {
	var zero T
	*q.Back() = zero
	q.size--
}

// Shrink frees the space of an empty queue.
func (q *Queue[T]) Shrink() {
	if q.size == 0 {
		*q = Queue[T]{}
	}
}

// Trim frees the space beyond so many values, if the queue holds no more. That must be a power of two.
func (q *Queue[T]) Trim(keep int) {
	if q.size <= keep && len(q.slots) > keep {
		q.resize(keep)
	}
}

func (q *Queue[T]) resize(length int) {
	slots := make([]T, length)
	copied := copy(slots, q.slots[q.head:])
	copy(slots[copied:], q.slots[:q.head])
	q.slots, q.head = slots, 0
}
