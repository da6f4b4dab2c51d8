package peers

import (
	"context"
	"encoding/json"
	"slices"
)

// A Topic carries questions of one kind to the gateways of one backend. The question and its answers pass
// through that backend alone, so they may hold what the clients of another must not see.
type Topic[Question, Answer any] struct {
	group *Group
	name  string
}

// A topicHandler returns the answer to a question that came through a backend, or nil.
type topicHandler func(backend string, question json.RawMessage) json.RawMessage

// NewTopic has a group answer a topic's questions. answer must not block: it holds up the backend's other messages.
// With a nil group there are no peers.
func NewTopic[Question, Answer any](g *Group, name string, answer func(backend string, q Question) Answer) Topic[Question, Answer] {
	if g == nil {
		return Topic[Question, Answer]{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.topics[name] = func(backend string, text json.RawMessage) json.RawMessage {
		var q Question
		if json.Unmarshal(text, &q) != nil {
			return nil
		}
		text, _ = json.Marshal(answer(backend, q))
		return text
	}
	return Topic[Question, Answer]{g, name}
}

// Ask returns the answers of the other gateways of a backend, by their IDs. It leaves out those that give none in time.
func (t Topic[Question, Answer]) Ask(ctx context.Context, backend string, q Question) map[string]Answer {
	answers := map[string]Answer{}
	text, err := json.Marshal(q)
	if t.group == nil || err != nil {
		return answers
	}
	for _, given := range t.group.askThrough(ctx, backend, &message{Topic: t.name, Question: text}) {
		var answer Answer
		if json.Unmarshal(given.Body, &answer) == nil {
			answers[given.From.ID] = answer
		}
	}
	return answers
}

func (g *Group) askThrough(ctx context.Context, name string, m *message) []Answer {
	g.mu.Lock()
	b := g.backends[name]
	in := &openQuestion{via: b, answers: map[string]json.RawMessage{}, changed: make(chan struct{}, 1)}
	if b == nil || !b.up() || !g.awaits(in) {
		g.mu.Unlock()
		return nil
	}
	g.serial++
	m.Serial = g.serial
	g.open[m.Serial] = in
	g.mu.Unlock()
	if text, err := g.encode(m); err == nil {
		go b.publish(sharedChannel(), text) // A frozen backend must not hold up the answer.
	}
	var all Answers
	g.collect(m.Serial, g.await(ctx, in), &all)
	return all.Given
}

// reaches reports whether the question is put to a peer.
func (in *openQuestion) reaches(p *peerState) bool {
	return in.via == nil || (p.Gateway && slices.Contains(p.heardOn, in.via.name))
}

// answerTopic always replies, so that the asker does not wait for a process that has no such topic.
func (g *Group) answerTopic(q *message, via *backend) {
	g.mu.Lock()
	handler := g.topics[q.Topic]
	g.mu.Unlock()
	var answer json.RawMessage
	if handler != nil {
		answer = handler(via.name, q.Question)
	}
	g.reply(question{q, via}, &message{Answer: answer})
}
