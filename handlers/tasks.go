package handlers

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/tensor"
)

// The fields of the routes' bodies.
const (
	textFields    = "truncate, truncation_direction, prompt_name"
	embedFields   = "inputs, model, normalize, dimensions, modality, parameters, " + textFields
	predictFields = "inputs, records, model, raw_scores, top_k, parameters, " + textFields
	openAIFields  = "input, model, encoding_format, dimensions, user, normalize, modality, " + textFields
	rerankFields  = "query, documents, texts, model, top_n, return_documents, return_text, raw_scores, " +
		"max_tokens_per_doc, max_chunks_per_doc, rank_fields, priority, truncate, truncation_direction"
)

const openAIEmbeddings = "/v1/embeddings"

// taskRoutes are those of OpenAI, Text Embeddings Inference and Cohere, as their own clients call them.
func (s *Server) taskRoutes() []route {
	post := func(pattern, fields string, task tasks.Task, answer func(*call, *taskBody, *models.Version) error) route {
		return route{"POST", pattern, service.RoleUse, "model device strict precision", func(c *call) error {
			b, err := c.readTask(fields)
			if err != nil {
				return err
			}
			if b.table != nil {
				return predictTable(c, b)
			}
			v, err := c.openTask(b, task)
			if err != nil {
				return err
			}
			return answer(c, b, v)
		}}
	}
	return []route{
		post(openAIEmbeddings, openAIFields, tasks.Embed, embedForOpenAI),
		post("/embed", embedFields, tasks.Embed, embed),
		post("/embed_all", "inputs, model, "+textFields, tasks.Embed, embedTokens),
		post("/similarity", "inputs, model, parameters", tasks.Embed, similarity),
		post("/predict", predictFields, tasks.Classify, predict),
		post("/rerank", rerankFields, tasks.Rerank, rerank),
		post("/v1/rerank", rerankFields, tasks.Rerank, rerank),
		post("/v2/rerank", rerankFields, tasks.Rerank, rerank),
		post("/", embedFields+", raw_scores, query, texts, return_text, encoding_format", "", ownTask),
		post("/tokenize", "inputs, model, add_special_tokens, prompt_name", "", tokenize),
		{"POST", "/decode", service.RoleUse, "model", decodeTokens},
		{"GET", "/info", service.RoleRead, "model", taskInfo},
		{"GET", "/health", service.RoleNone, "", probe("ready", s.Ready)},
	}
}

// ownTask does whatever the model does, as an endpoint of Hugging Face's would.
func ownTask(c *call, b *taskBody, v *models.Version) error {
	switch {
	case b.listField == "sentences" && v.Task.Task == tasks.Embed:
		return similarity(c, b, v)
	case b.query != nil && v.Task.Task == tasks.Rerank:
		return rerank(c, b, v)
	case v.Task.Task == tasks.Embed:
		return embed(c, b, v)
	case v.Task.Task == tasks.Generate:
		return fault.Errorf(fault.Invalid, "model %q generates text, at POST %s or %s", v.Model.Name, openAIChat, openAICompletions)
	}
	return predict(c, b, v)
}

func taskInfo(c *call) error {
	v, err := c.OpenTask(c.query.Get("model"), "", false)
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, c.TaskInfo(v))
}

// runTask runs the body's request, and says in headers what ran.
func (c *call) runTask(b *taskBody, v *models.Version) (*tasks.Result, error) {
	given, err := c.givenOptions()
	if err != nil {
		return nil, err
	} else if b.query != nil {
		return nil, fault.Errorf(fault.Invalid, "model %q has no use for a query here", v.Model.Name)
	}
	result, err := c.RunTask(v, &given, &b.Request)
	if err != nil {
		return nil, err
	}
	header := c.w.Header()
	header["X-Model"], header["X-Compute-Tokens"] = []string{v.Model.Name}, []string{strconv.Itoa(result.Tokens)}
	return result, nil
}

// list writes a JSON array of n items, each of which item appends to a.text.
func (a *textAnswer) list(n int, item func(i int) error) error {
	a.text = append(a.text, '[')
	for i := range n {
		if i > 0 {
			a.text = append(a.text, ',')
		}
		if err := item(i); err != nil {
			return err
		}
		if _, err := a.Write(nil); err != nil { // sends what has gathered
			return err
		}
	}
	a.text = append(a.text, ']')
	return nil
}

// end closes an answer whose writing gave err.
func (a *textAnswer) end(err error) error {
	if err != nil {
		return err
	}
	a.text = append(a.text, '\n')
	return a.finish()
}

func appendNumbers(out []byte, values ...float32) []byte {
	t := tensor.Tensor{DType: tensor.Float32, Data: tensor.AsBytes(values)}
	return t.AppendJSONValues(out, 0, len(values))
}

func (a *textAnswer) vector(values []float32) error {
	a.text = append(appendNumbers(append(a.text, '['), values...), ']')
	return nil
}

func embed(c *call, b *taskBody, v *models.Version) error {
	if b.base64 {
		return fault.Errorf(fault.Invalid, "encoding_format is base64 only on %s", openAIEmbeddings)
	}
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	a := c.textAnswer(typeJSON)
	return a.end(a.list(len(result.Rows), func(i int) error { return a.vector(result.Rows[i]) }))
}

func embedTokens(c *call, b *taskBody, v *models.Version) error {
	b.Output = tasks.TokenEmbeddings
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	a, width := c.textAnswer(typeJSON), result.Width
	return a.end(a.list(len(result.Rows), func(i int) error {
		row := result.Rows[i]
		return a.list(len(row)/width, func(token int) error { return a.vector(row[token*width:][:width]) })
	}))
}

func embedForOpenAI(c *call, b *taskBody, v *models.Version) error {
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	a := c.textAnswer(typeJSON)
	a.text = append(jsonscan.AppendString(append(a.text, `{"object":"list","model":`...), v.Model.Name), `,"data":`...)
	err = a.list(len(result.Rows), func(i int) error {
		a.text = append(strconv.AppendInt(append(a.text, `{"object":"embedding","index":`...), int64(i), 10), `,"embedding":`...)
		if b.base64 {
			a.text = append(base64.StdEncoding.AppendEncode(append(a.text, '"'), tensor.AsBytes(result.Rows[i])), `"}`...)
		} else {
			a.text = append(appendNumbers(append(a.text, '['), result.Rows[i]...), "]}"...)
		}
		return nil
	})
	tokens := strconv.Itoa(result.Tokens)
	a.text = append(a.text, `,"usage":{"prompt_tokens":`+tokens+`,"total_tokens":`+tokens+`}`...)
	a.text = append(appendDecision(a.text, &c.Report.Decision), '}')
	return a.end(err)
}

// appendOpenAIFailure writes an error as OpenAI's clients read one.
func appendOpenAIFailure(out []byte, failure service.Failure) []byte {
	kind := "invalid_request_error"
	if failure.Status.HTTP >= http.StatusInternalServerError {
		kind = "server_error"
	}
	out = jsonscan.AppendString(append(out, `"error":{"message":`...), failure.Message)
	return append(jsonscan.AppendString(append(out, `,"type":"`+kind+`","param":null,"code":`...), string(failure.Code)), '}')
}

// takeQuery returns the query, which the route has a use for.
func (b *taskBody) takeQuery(field string) (string, error) {
	query := b.query
	b.query = nil
	if query == nil || b.depth != 1 || b.Images != nil {
		return "", fault.Errorf(fault.Invalid, "the body needs %q and a list of texts", field)
	}
	return *query, nil
}

func similarity(c *call, b *taskBody, v *models.Version) error {
	source, err := b.takeQuery("source_sentence")
	if err != nil {
		return err
	}
	b.Texts, b.Normalize = append(b.Texts, text.Input{Text: source}), new(true)
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	cosines := make([]float32, len(result.Rows)-1)
	for i := range cosines {
		cosines[i] = float32(tasks.Dot(result.Rows[i], result.Rows[len(cosines)]))
	}
	a := c.textAnswer(typeJSON)
	return a.end(a.vector(cosines))
}

func predict(c *call, b *taskBody, v *models.Version) error {
	if err := queryValue(c, "top_k", &b.top, parseCount); err != nil { // for a body that is an image
		return err
	}
	if b.rawScores {
		b.Output = tasks.Logits
	} else if own := v.Task.ScoreFunction(); b.function != "" && b.function != own {
		return fault.Errorf(fault.Invalid, "function_to_apply is none or %s for model %q", own, v.Model.Name)
	}
	batch := b.depth == 2 || b.depth == 1 && b.Images != nil
	if b.depth == 1 && len(b.Texts) == 2 {
		b.Texts = []text.Input{{Text: b.Texts[0].Text, Pair: b.Texts[1].Text, IsPair: true}}
	} else if b.depth == 1 && len(b.Texts) > 2 {
		return fault.Errorf(fault.Invalid, `a plain list is one text or one pair; send a batch as [["a"], ["b"], ["c"]]`)
	}
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	a := c.textAnswer(typeJSON)
	labelled := func(row int) error {
		scores := result.Rows[row]
		order := b.best(scores)
		return a.list(len(order), func(i int) error {
			a.text = jsonscan.AppendString(append(a.text, `{"label":`...), v.Task.Labels[order[i]])
			a.text = append(appendNumbers(append(a.text, `,"score":`...), scores[order[i]]), '}')
			return nil
		})
	}
	if batch || c.Route.Name == "/" && b.Texts != nil { // Hugging Face's client expects a batch of texts
		return a.end(a.list(len(result.Rows), labelled))
	}
	return a.end(labelled(0))
}

// best returns the indices of as many of the highest scores as the body asks for.
func (b *taskBody) best(scores []float32) []int {
	return tasks.Ranking(scores, cmp.Or(b.top, len(scores)))
}

// rerank answers "texts" as Text Embeddings Inference does, and "documents" as Cohere does.
func rerank(c *call, b *taskBody, v *models.Version) error {
	query, err := b.takeQuery("query")
	if err != nil {
		return err
	}
	documents := b.Texts
	b.Texts = make([]text.Input, len(documents))
	for i, document := range documents {
		b.Texts[i] = text.Input{Text: query, Pair: document.Text, IsPair: true}
	}
	if b.rawScores {
		b.Output = tasks.Logits
	}
	result, err := c.runTask(b, v)
	if err != nil {
		return err
	}
	a, scores := c.textAnswer(typeJSON), slices.Concat(result.Rows...)
	scoreField, textStart, textEnd := `,"score":`, `,"text":`, ""
	if b.listField == "documents" {
		scoreField, textStart, textEnd = `,"relevance_score":`, `,"document":{"text":`, "}"
		a.text = jsonscan.AppendString(append(a.text, `{"id":`...), c.RequestID)
		a.text = append(jsonscan.AppendString(append(a.text, `,"model":`...), v.Model.Name), `,"results":`...)
	}
	order := b.best(scores)
	err = a.list(len(order), func(i int) error {
		a.text = strconv.AppendInt(append(a.text, `{"index":`...), int64(order[i]), 10)
		a.text = appendNumbers(append(a.text, scoreField...), scores[order[i]])
		if b.returnText {
			a.text = append(jsonscan.AppendString(append(a.text, textStart...), documents[order[i]].Text), textEnd...)
		}
		a.text = append(a.text, '}')
		return nil
	})
	if b.listField == "documents" {
		a.text = append(a.text, `,"usage":{"total_tokens":`+strconv.Itoa(result.Tokens)+`}`...)
		a.text = append(appendDecision(a.text, &c.Report.Decision), '}')
	}
	return a.end(err)
}
